//! What is known to be wrong with a VMM's version.

use crate::processor;

type Version = [u32; 3];

/// Before this, one emulated processor can go on running code that another has just rewritten, which now and then
/// crashes a kernel or a JIT compiler.
const QEMU_WITH_SOUND_THREADS: Version = [8, 1, 0];
const FIRECRACKER_WITH_SOUND_RESTORES: Version = [1, 16, 1];
const FIRECRACKER_WITH_SOUND_LARGE_SNAPSHOTS: Version = [1, 14, 2];

/// Whether each emulated processor may have a thread of its own.
pub fn has_sound_threads(qemu: &str) -> bool {
    parse(qemu) >= QEMU_WITH_SOUND_THREADS
}

/// Whether a snapshot of a machine with this much memory would be whole.
pub fn can_save(firecracker: &str, mebibytes: u64) -> bool {
    mebibytes <= processor::MEBIBYTES_IN_ONE_SLOT
        || parse(firecracker) >= FIRECRACKER_WITH_SOUND_LARGE_SNAPSHOTS
}

/// Names the faults of a Firecracker that has some.
pub fn of_firecracker(firecracker: &str) -> Option<String> {
    let version = parse(firecracker);
    if version >= FIRECRACKER_WITH_SOUND_RESTORES {
        return None;
    }
    let mut faults = "a restored guest can crash on a host with Linux 6.18 or later".to_owned();
    if version < FIRECRACKER_WITH_SOUND_LARGE_SNAPSHOTS {
        let gibibytes = processor::MEBIBYTES_IN_ONE_SLOT >> 10;
        faults = format!(
            "{faults}, and a snapshot above {gibibytes} GiB is corrupt, so such a guest boots each time"
        );
    }
    Some(match version {
        [0, 0, 0] => format!("this Firecracker gives no version, and may have faults: {faults}"),
        [major, minor, patch] => {
            format!("Firecracker {major}.{minor}.{patch} has known snapshot faults: {faults}")
        }
    })
}

/// The first three numbers of a `--version`. One that gives none counts as the oldest.
fn parse(said: &str) -> Version {
    let words = said.split(|character: char| !character.is_ascii_digit());
    let mut numbers = words.filter_map(|number| number.parse().ok());
    [(); 3].map(|()| numbers.next().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_qemu_that_is_known_to_be_sound_gets_a_thread_for_each_processor() {
        let versions = [
            "QEMU emulator version 7.2.22 (Debian 1:7.2)",
            "version 8.0.5",
            "",
            "version 8.1.0",
            "version 10.0.2",
        ];
        assert_eq!(
            versions.map(has_sound_threads),
            [false, false, false, true, true]
        );
    }

    #[test]
    fn each_firecracker_is_told_its_own_faults_and_saves_only_what_it_can() {
        let one_slot = processor::MEBIBYTES_IN_ONE_SLOT;
        for (version, crashes, corrupts) in [
            ("Firecracker v1.12.1", true, true),
            ("Firecracker v1.14.1", true, true),
            ("Firecracker v1.14.2", true, false),
            ("Firecracker v1.16.0", true, false),
            ("Firecracker v1.16.1", false, false),
            ("Firecracker v1.17.0-dev", false, false),
            ("", true, true),
        ] {
            let faults = of_firecracker(version).unwrap_or_default();
            assert_eq!(faults.contains("Linux 6.18"), crashes, "{version}");
            assert_eq!(faults.contains("corrupt"), corrupts, "{version}");
            assert_eq!(can_save(version, one_slot + 2), !corrupts);
            assert!(can_save(version, one_slot));
        }
    }
}
