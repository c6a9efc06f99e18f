//! From the files of a kernel's package to those that a VMM boots and a kernel loads.

use doberman_host::Processor;

const ELF_MAGIC: &[u8] = b"\x7fELF";

/// The uncompressed kernel in a `vmlinuz`, in the form that both VMMs take.
pub(super) fn bootable(vmlinuz: &[u8]) -> Option<Vec<u8>> {
    match Processor::THIS {
        Processor::X86_64 => elf_in_bzimage(vmlinuz),
        Processor::Arm64 => is_arm64_image(vmlinuz).then(|| vmlinuz.to_vec()),
    }
}

/// An ELF file that is plain, or in xz or zstd.
pub(super) fn plain_elf(bytes: &[u8]) -> Option<Vec<u8>> {
    let plain = match bytes {
        [0xFD, b'7', b'z', ..] => liblzma::decode_all(bytes).ok()?,
        [0x28, 0xB5, 0x2F, 0xFD, ..] => zstd::decode_all(bytes).ok()?,
        _ => bytes.to_vec(),
    };
    plain.starts_with(ELF_MAGIC).then_some(plain)
}

/// The boot header says where the compressed payload is.
fn elf_in_bzimage(image: &[u8]) -> Option<Vec<u8>> {
    let word = |offset: usize| {
        usize::try_from(u32::from_le_bytes(*image.get(offset..)?.first_chunk()?)).ok()
    };
    let start = (usize::from(*image.get(0x1F1)?) + 1) * 512 + word(0x248)?;
    // The payload ends with its unpacked size.
    plain_elf(image.get(start..start + word(0x24C)?.checked_sub(4)?)?)
}

fn is_arm64_image(image: &[u8]) -> bool {
    image.get(0x38..0x3C) == Some(b"ARM\x64")
}
