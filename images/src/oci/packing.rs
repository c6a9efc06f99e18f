//! Compressed archives.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;

use oci_spec::image::MediaType;

use crate::error::Error;
use crate::progress::Progress;
use crate::store::Store;

/// A layer's compression, known by its first bytes since media types are often wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    Plain,
    Gzip,
    Zstd,
}

impl Packing {
    pub fn of(file: &File) -> Self {
        let mut magic = [0; 4];
        match file.read_exact_at(&mut magic, 0).map(|()| magic) {
            Ok([0x1F, 0x8B, ..]) => Self::Gzip,
            Ok([0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18]) => Self::Zstd,
            _ => Self::Plain,
        }
    }

    pub fn media_type(self) -> MediaType {
        match self {
            Self::Plain => MediaType::ImageLayer,
            Self::Gzip => MediaType::ImageLayerGzip,
            Self::Zstd => MediaType::ImageLayerZstd,
        }
    }
}

/// The tar archive in `file`; in a nameless file of the store if it had to be decompressed.
pub(super) fn plain_archive(store: &Store, file: File, what: &str) -> Result<File, Error> {
    let malformed = |source| Error::malformed(what, source);
    let packing = Packing::of(&file);
    if packing == Packing::Plain {
        return Ok(file);
    }
    let size = file.metadata().map_err(malformed)?.len();
    let progress = Progress::start(store.notices(), "unpacking", size);
    let packed = BufReader::new(progress.counting(&file));
    let plain: Box<dyn Read> = if packing == Packing::Gzip {
        Box::new(flate2::bufread::MultiGzDecoder::new(packed))
    } else {
        Box::new(zstd::Decoder::with_buffer(packed).map_err(malformed)?)
    };
    let mut writer = store.blob_writer()?;
    writer.copy(plain, malformed)?;
    writer.into_file()
}
