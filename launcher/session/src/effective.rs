//! Compares what the guest really enforces with what the profile says.

use doberman_profiles::Profile;
use doberman_protocol::{Effective, Mode};

/// The kernel rounds sizes to whole pages.
const PAGE: u64 = 4096;
/// The scratch disk holds its own directories on top of the limit, and ends on a block group's edge.
const DISK_SLACK: u64 = 8 << 20;

/// The names of the settings that differ.
pub fn mismatches(effective: &Effective, profile: &Profile, mode: Mode) -> Vec<&'static str> {
    let limits = &profile.limits;
    let user = mode.user();
    let is_confined = mode == Mode::Unprivileged;
    let checks = [
        ("user", effective.uid == user && effective.gid == user),
        ("capabilities", !is_confined || effective.capabilities == 0),
        (
            "no-new-privileges",
            effective.no_new_privileges != mode.is_privileged(),
        ),
        ("seccomp filter", effective.seccomp),
        ("limits.cpus", effective.cpus == u64::from(limits.cpus)),
        (
            "limits.memory",
            effective.memory.abs_diff(limits.memory.bytes()) < PAGE,
        ),
        ("limits.pids", effective.pids == u64::from(limits.pids)),
        (
            "limits.disk",
            effective.disk <= limits.disk.bytes() + limits.disk.bytes() / 64 + DISK_SLACK,
        ),
        (
            "limits.tmp",
            mode == Mode::ImageBuild || effective.tmp.abs_diff(limits.tmp.bytes()) < PAGE,
        ),
        (
            "noexec and nosuid on /tmp",
            !is_confined || effective.tmp_noexec_nosuid,
        ),
        ("read-only root", effective.root_writable != is_confined),
        (
            "workspace.writable",
            effective.workspace_writable == profile.workspace.writable,
        ),
        ("read-only mounts", !effective.mounts_writable),
        ("no network card", effective.network_cards == 0),
    ];
    checks
        .into_iter()
        .filter(|(_, holds)| !holds)
        .map(|(name, _)| name)
        .collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use doberman_protocol::WORKLOAD_ID;

    use super::*;

    /// What a sound guest reports under the default profile.
    pub fn sound() -> Effective {
        Effective {
            uid: WORKLOAD_ID,
            gid: WORKLOAD_ID,
            capabilities: 0,
            no_new_privileges: true,
            seccomp: true,
            cpus: 2,
            memory: 2 << 30,
            pids: 256,
            disk: 4 << 30,
            tmp: 128 << 20,
            tmp_noexec_nosuid: true,
            root_writable: false,
            workspace_writable: false,
            mounts_writable: false,
            network_cards: 0,
        }
    }

    #[test]
    fn every_setting_is_compared() {
        let check = |effective| mismatches(&effective, &Profile::default(), Mode::Unprivileged);
        assert_eq!(check(sound()), [""; 0]);
        let fields = serde_json::to_value(sound()).unwrap();
        for (name, value) in fields.as_object().unwrap() {
            let mut weakened = fields.clone();
            weakened[name] = value.as_u64().map_or_else(
                || (*value == false).into(),
                |number| (number * 2 + 1).into(),
            );
            assert_eq!(
                check(serde_json::from_value(weakened).unwrap()).len(),
                1,
                "{name}"
            );
        }
    }
}
