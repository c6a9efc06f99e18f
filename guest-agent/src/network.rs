//! The guest's network: a loopback interface to which every IPv4 address is local.

use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

use crate::error::{Context, Result};

pub const HOSTNAME: &str = "doberman";
/// Where the agent listens. It is also the address that makes resolvers believe in IPv4.
pub const AGENT_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const LOOPBACK_INDEX: u32 = 1;
const IPV4: u8 = 2;

const SETTINGS: [(&str, &str); 5] = [
    // The relay holds port 1; the workload's servers may have any other.
    ("net/ipv4/ip_unprivileged_port_start", "2"),
    ("net/core/somaxconn", "8192"),
    ("net/ipv4/tcp_max_syn_backlog", "8192"),
    // File watchers in ordinary toolchains need far more than a small machine's default.
    ("fs/inotify/max_user_watches", "524288"),
    ("user/max_user_namespaces", "0"),
];

pub fn start() -> Result<()> {
    nix::unistd::sethostname(HOSTNAME).context("set the host name")?;
    crate::procfs::set_all(&SETTINGS)?;
    let netlink = open_netlink()?;
    let (index, up) = (LOOPBACK_INDEX.to_ne_bytes(), libc::IFF_UP.to_ne_bytes());

    // struct ifinfomsg
    request(
        &netlink,
        libc::RTM_NEWLINK,
        0,
        &[[0; 4], index, up, up].concat(),
    )
    .context("bring up loopback")?;
    // struct ifaddrmsg
    let address = [
        [IPV4, 32, 0, 0],
        index,
        attribute(libc::IFA_LOCAL),
        AGENT_ADDRESS.octets(),
    ];
    request(
        &netlink,
        libc::RTM_NEWADDR,
        libc::NLM_F_CREATE,
        &address.concat(),
    )
    .context("add the agent's address")?;
    let everything = route_to_loopback(libc::RT_TABLE_LOCAL);
    request(
        &netlink,
        libc::RTM_NEWROUTE,
        libc::NLM_F_CREATE,
        &everything,
    )
    .context("make every address local")
}

/// Moves that route to the table which is looked at last. Outside addresses still end here, but a firewall rule no
/// longer takes them for the guest's own, and so cannot send what is for the gate to a container's published port.
pub fn make_outside_foreign() -> Result<()> {
    let netlink = open_netlink()?;
    let mut last = route_to_loopback(libc::RT_TABLE_DEFAULT);
    last.extend([attribute(libc::RTA_PREFSRC), AGENT_ADDRESS.octets()].concat());
    request(&netlink, libc::RTM_NEWROUTE, libc::NLM_F_CREATE, &last).context("add a route")?;
    let first = route_to_loopback(libc::RT_TABLE_LOCAL);
    request(&netlink, libc::RTM_DELROUTE, 0, &first).context("remove a route")
}

fn open_netlink() -> Result<OwnedFd> {
    let (family, protocol) = (AddressFamily::Netlink, SockProtocol::NetlinkRoute);
    socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol).context("open netlink")
}

/// A `struct rtmsg` that delivers every address to this machine.
fn route_to_loopback(table: u8) -> Vec<u8> {
    let kind = [
        table,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_HOST,
        libc::RTN_LOCAL,
    ];
    let index = LOOPBACK_INDEX.to_ne_bytes();
    [
        [IPV4, 0, 0, 0],
        kind,
        [0; 4],
        attribute(libc::RTA_OIF),
        index,
    ]
    .concat()
}

/// Whether one of the guest's interfaces has this address.
pub fn is_own(address: Ipv4Addr) -> bool {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let mut addresses = interfaces.filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip()));
    addresses.any(|own| own == address)
}

/// The header of an attribute with a value of four bytes.
fn attribute(kind: u16) -> [u8; 4] {
    (u32::from(kind) << 16 | 8).to_le_bytes()
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "small constants and short messages"
)]
fn request(netlink: &OwnedFd, kind: u16, flags: i32, body: &[u8]) -> nix::Result<()> {
    const HEADER: usize = 16;
    let (length, flags) = (
        (HEADER + body.len()) as u32,
        (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16,
    );
    let message = [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        body,
    ]
    .concat();
    send(netlink.as_raw_fd(), &message, MsgFlags::empty())?;
    let mut answer = [0; HEADER + 4];
    recv(netlink.as_raw_fd(), &mut answer, MsgFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(nix::Error::from_raw(-error)),
    }
}
