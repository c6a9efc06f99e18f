//! Patches against real git, and the host's end against a guest that breaks the protocol.

mod hostile;
mod patches;
