//! Steers every TCP connection that would leave the guest to one listener, whatever its port.
//!
//! A socket-lookup program does it, so the agent holds no port that the workload's own servers might
//! want. On loopback the program runs inside the caller's `connect`, and notes that process too.

use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use crate::error::{Context, Result};
use crate::sys;

const MAP_SOCKETS: u32 = 15;
const MAP_LRU_HASH: u32 = 9;
const REMEMBERED_CONNECTIONS: u32 = 8192;

// Operations, from the kernel's instruction set.
const ADD: u8 = 0x07;
const AND: u8 = 0x57;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const LOAD_16: u8 = 0x69;
const LOAD_32: u8 = 0x61;
const LOAD_WIDE: u8 = 0x18;
const STORE_32: u8 = 0x63;
const STORE_64: u8 = 0x7b;
const STORE_CONSTANT_32: u8 = 0x62;
const JUMP_IF_EQUAL: u8 = 0x15;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const STACK: u8 = 10;

// Helper functions.
const MAP_LOOKUP: i32 = 1;
const MAP_UPDATE: i32 = 2;
const CURRENT_PID: i32 = 14;
const SOCKET_RELEASE: i32 = 86;
const SOCKET_ASSIGN: i32 = 124;

// Fields of `struct bpf_sk_lookup`.
const FAMILY: i16 = 8;
const PROTOCOL: i16 = 12;
const REMOTE_PORT: i16 = 36;
const LOCAL_ADDRESS: i16 = 40;

pub struct Steering {
    callers: OwnedFd,
    _listeners: OwnedFd,
    _link: OwnedFd,
}

impl Steering {
    pub fn to(listener: &impl AsFd) -> Result<Self> {
        let listeners = sys::bpf_map(MAP_SOCKETS, 4, 1).context("make the listener's map")?;
        let callers = sys::bpf_map(MAP_LRU_HASH, 8, REMEMBERED_CONNECTIONS)
            .context("make the callers' map")?;
        sys::bpf_store_socket(&listeners, listener.as_fd()).context("register the listener")?;
        let namespace =
            std::fs::File::open("/proc/self/ns/net").context("open the network namespace")?;
        let link = sys::bpf_attach_lookup(&program(&listeners, &callers), namespace.as_fd())
            .context("steer connections")?;
        Ok(Self {
            callers,
            _listeners: listeners,
            _link: link,
        })
    }

    /// The process that connected from `port` to `destination`.
    pub fn caller(&self, port: u16, destination: IpAddr) -> Option<u32> {
        let [a, b, c, d] = match destination {
            IpAddr::V4(address) => address.octets(),
            IpAddr::V6(_) => [0; 4],
        };
        let [high, low] = port.to_be_bytes();
        let ids = sys::bpf_lookup(&self.callers, [a, b, c, d, high, low, 0, 0]).ok()?;
        u32::try_from(ids >> 32).ok()
    }
}

fn program(listeners: &OwnedFd, callers: &OwnedFd) -> Vec<u64> {
    let map = |map: &OwnedFd| instruction(LOAD_WIDE, 1, 1, 0, map.as_raw_fd());
    let steps = [
        instruction(COPY, 6, 1, 0, 0),
        instruction(LOAD_32, 2, 6, PROTOCOL, 0),
        instruction(JUMP_UNLESS_EQUAL, 2, 0, 0, libc::IPPROTO_TCP),
        // callers[address, port] = this process. Over IPv6 the address reads as zero.
        instruction(LOAD_32, 2, 6, LOCAL_ADDRESS, 0),
        instruction(STORE_32, STACK, 2, -8, 0),
        instruction(LOAD_16, 2, 6, REMOTE_PORT, 0),
        instruction(STORE_32, STACK, 2, -4, 0),
        instruction(CALL, 0, 0, 0, CURRENT_PID),
        instruction(STORE_64, STACK, 0, -16, 0),
        map(callers),
        0,
        instruction(COPY, 2, STACK, 0, 0),
        instruction(ADD, 2, 0, 0, -8),
        instruction(COPY, 3, STACK, 0, 0),
        instruction(ADD, 3, 0, 0, -16),
        instruction(SET, 4, 0, 0, 0),
        instruction(CALL, 0, 0, 0, MAP_UPDATE),
        // Go on only over IPv4, to an address outside 127/8.
        instruction(LOAD_32, 2, 6, FAMILY, 0),
        instruction(JUMP_UNLESS_EQUAL, 2, 0, 0, libc::AF_INET),
        instruction(LOAD_32, 2, 6, LOCAL_ADDRESS, 0),
        instruction(AND, 2, 0, 0, 0xff),
        instruction(JUMP_IF_EQUAL, 2, 0, 0, 127),
        // Hand the connection to listeners[0].
        instruction(STORE_CONSTANT_32, STACK, 0, -20, 0),
        map(listeners),
        0,
        instruction(COPY, 2, STACK, 0, 0),
        instruction(ADD, 2, 0, 0, -20),
        instruction(CALL, 0, 0, 0, MAP_LOOKUP),
        instruction(JUMP_IF_EQUAL, 0, 0, 0, 0),
        instruction(COPY, 7, 0, 0, 0),
        instruction(COPY, 1, 6, 0, 0),
        instruction(COPY, 2, 7, 0, 0),
        instruction(SET, 3, 0, 0, 0),
        instruction(CALL, 0, 0, 0, SOCKET_ASSIGN),
        instruction(COPY, 1, 7, 0, 0),
        instruction(CALL, 0, 0, 0, SOCKET_RELEASE),
    ];
    // Every jump skips the remaining steps, and lands on "carry on with the lookup".
    let is_jump = |step: u64| matches!(step.to_le_bytes(), [JUMP_IF_EQUAL | JUMP_UNLESS_EQUAL, ..]);
    let remaining = (0..steps.len() as u64).rev();
    let steps = steps.into_iter().zip(remaining).map(|(step, skip)| {
        if is_jump(step) {
            step | skip << 16
        } else {
            step
        }
    });
    steps
        .chain([instruction(SET, 0, 0, 0, 1), instruction(EXIT, 0, 0, 0, 0)])
        .collect()
}

fn instruction(operation: u8, target: u8, source: u8, offset: i16, constant: i32) -> u64 {
    u64::from(operation)
        | u64::from(target | source << 4) << 8
        | u64::from(offset.cast_unsigned()) << 16
        | u64::from(constant.cast_unsigned()) << 32
}
