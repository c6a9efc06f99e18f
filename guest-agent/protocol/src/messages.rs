//! What the two sides say to each other.

use std::ffi::OsString;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The first message of every stream.
#[derive(Debug, Serialize, Deserialize)]
pub enum Open {
    /// [`Command`]s in, [`Report`]s out; once a session.
    Control,
    /// A stream that the host asked for.
    Answer(Ticket),
    /// The workload's connection to `host`, which is the name that it looked up or a bare address.
    Connection {
        host: String,
        port: u16,
        process: Option<Process>,
    },
    /// A process is opening a sealed file. The answer is an [`Unsealed`].
    Unseal { file: usize, process: Process },
}

/// Names a stream that the host is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Unsealed {
    /// The file's bytes follow.
    Granted {
        length: u64,
    },
    Denied,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Always first. Answered with [`Report::Ready`] or [`Report::Failed`].
    Setup(Box<Setup>),
    /// The host's time, so that the guest catches up after the host has slept.
    Clock(SystemTime),
    /// Open a stream with this ticket and do the task on it.
    Task(Ticket, Task),
    /// Kill every workload process, send the reports that are left, then [`Report::Stopped`].
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// [`JobCommand`]s in, [`JobEvent`]s out.
    Job(Job),
    /// See [`crate::export`].
    Export,
    /// The changes to the root file system, as an OCI layer.
    Layer,
    /// Makes the scratch disk a set-up layer, and writes to it no more. The answer is a `Result<(), String>`.
    Freeze,
    /// Writes the kept home out. The answer is a `Result<(), String>`.
    SyncHome,
    /// Asks the workload's processes to end, and gives them a moment for it. The answer is `()`.
    ShutDown,
    /// Connects to this port on the guest's loopback. The answer is whether that worked; its bytes follow.
    Connect(u16),
    /// The answer is a `Vec<u32>`: the ids of the workload's processes, [`crate::MAX_LISTED_PROCESSES`] at most.
    Processes,
}

#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Setup {
    pub time: SystemTime,
    /// Fresh for each session, since every restore of a snapshot starts with the same random state.
    #[serde(with = "crate::base64")]
    pub entropy: [u8; 32],
    pub mode: Mode,
    pub limits: Limits,
    /// How many workspace disks hold a layer: the base, and perhaps a delta.
    pub layers: usize,
    /// Whether a set-up layer lies beneath the workspace and the home.
    pub has_setup_layer: bool,
    /// Whether the home is written to a disk that outlives the session.
    pub has_kept_home: bool,
    pub writable: bool,
    /// Whether [`crate::ORIGINAL`] is mounted.
    pub shows_original: bool,
    /// Where each of `/tree/mounts/<index>` appears.
    pub mounts: Vec<String>,
    /// The paths of sealed files, relative to `/tree`, with a zero between each two.
    #[serde(with = "crate::base64")]
    pub sealed: Vec<u8>,
    pub files: Vec<File>,
    /// The only programs that may be executed, if there is such a list.
    pub commands: Option<Vec<String>>,
    /// Ports on the guest's loopback that lead to the gate, each with the host name that the gate is told.
    pub host_services: Vec<(String, u16)>,
}

/// How much of the guest is the workload's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// [`crate::WORKLOAD_ID`], no capabilities, a read-only root.
    Unprivileged,
    /// Root with few capabilities, on a writable root file system that becomes an image.
    ImageBuild,
    /// A machine of its own, with a writable root file system. At least one of the two is true.
    Privileged { is_root: bool, has_containers: bool },
}

impl Mode {
    /// The workload's user and group id.
    pub fn user(self) -> u32 {
        match self {
            Self::ImageBuild | Self::Privileged { is_root: true, .. } => 0,
            Self::Unprivileged | Self::Privileged { .. } => crate::WORKLOAD_ID,
        }
    }

    pub fn is_privileged(self) -> bool {
        matches!(self, Self::Privileged { .. })
    }

    pub fn has_containers(self) -> bool {
        matches!(self, Self::Privileged { has_containers, .. } if has_containers)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub memory: u64,
    pub pids: u64,
    pub tmp: u64,
}

/// A file that the agent writes before the workload starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    #[serde(with = "crate::base64")]
    pub content: Vec<u8>,
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    Always,
    /// The same, and it may be executed.
    Program,
    /// As `Program`, unless the image has one of that name.
    MissingProgram,
    /// Only over a file that the image has.
    Replace,
    /// The path is relative to the workload's home, and the file is the workload's own.
    Home,
    /// The same, and it may be executed.
    HomeProgram,
    /// As `Home`, unless the kept home has a file of that name.
    HomeDefault,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Ready(Effective),
    Failed(String),
    Read {
        path: String,
        pid: u32,
    },
    Exec {
        argv: Vec<String>,
        pid: u32,
        parent: u32,
        refused: bool,
    },
    /// At least this many reports were dropped.
    Lost(u64),
    /// There are [`Changes`](crate::export::Changes) to ask for. It is not sent again until they are.
    Changed,
    Stopped {
        out_of_memory_kills: u64,
    },
}

/// What the guest's kernel says that it enforces, read back from a process confined as the workload is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Effective {
    pub uid: u32,
    pub gid: u32,
    /// The union of all five capability sets.
    pub capabilities: u64,
    pub no_new_privileges: bool,
    pub seccomp: bool,
    pub cpus: u64,
    pub memory: u64,
    pub pids: u64,
    pub disk: u64,
    pub tmp: u64,
    pub tmp_noexec_nosuid: bool,
    pub root_writable: bool,
    pub workspace_writable: bool,
    pub mounts_writable: bool,
    pub network_cards: u64,
}

/// A command to run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Empty for the image's shell.
    pub argv: Vec<OsString>,
    pub env: Vec<(String, String)>,
    /// Absolute, or relative to the workspace.
    pub directory: OsString,
    pub wiring: Wiring,
    pub runner: Runner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Runner {
    Workload,
    /// doberman's own git, which reads the workload's commits. It has the workload's user and filter, but
    /// not its limits. It is not reported, and no sealed file opens for it.
    Saving,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Job {
    pub launch: Launch,
    pub stdin: Ticket,
    pub stdout: Ticket,
    pub stderr: Ticket,
}

/// What a job's standard streams are. Programs act on that: `rg` searches a pipe, but otherwise the directory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Wiring {
    Pipes,
    /// Stdin is `/dev/null`.
    NoInput,
    /// Stdin is a terminal that gets the lines which the user has typed on theirs.
    TypedInput,
    Terminal(Terminal),
}

impl Wiring {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Terminal(_))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terminal {
    pub size: WindowSize,
    /// False when the user sent stderr elsewhere; it then keeps its own stream.
    pub takes_stderr: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum JobCommand {
    Signal(i32),
    Resize(WindowSize),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JobEvent {
    /// The job was stopped from its terminal.
    Suspended,
    /// The status as a shell gives it: 128 + N for signal N.
    Exited(u8),
    NotStarted(StartFailure),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StartFailure {
    NotFound,
    /// It is not among the profile's `commands`.
    NotListed,
    NotExecutable(String),
    /// Its working directory is missing.
    NoDirectory,
}
