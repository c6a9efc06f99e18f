//! The terminal's bell, rung between the bytes of a command's output without changing what they mean.
//!
//! Inside an escape sequence or a character, the bell's byte would end or break it. So it waits for their end.

use std::io;
use std::sync::Arc;

use anstyle_parse::state::{State, state_change};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

const BELL: u8 = 0x07;
const BUFFER: usize = 64 << 10;

/// Clones ring the same bell.
#[derive(Clone, Default)]
pub struct Bell(Arc<Notify>);

/// Where the terminal is in the bytes so far.
#[derive(Default)]
struct Position {
    sequence: State,
    /// Of a character in UTF-8.
    missing_bytes: u32,
}

impl Bell {
    pub fn ring(&self) {
        self.0.notify_one();
    }

    /// Copies all of `source`, with the bell's byte for each ring.
    pub async fn copy(
        self,
        mut source: impl AsyncRead + Unpin,
        mut terminal: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut position = Position::default();
        let mut is_due = false;
        let mut piece = Vec::with_capacity(BUFFER);
        loop {
            piece.clear();
            tokio::select! {
                biased;
                () = self.0.notified() => is_due = true,
                read = source.read_buf(&mut piece) => if read? == 0 {
                    return Ok(());
                },
            }
            if let Some(gap) = position.first_gap(&piece).filter(|_| is_due) {
                piece.insert(gap, BELL);
                is_due = false;
            }
            terminal.write_all(&piece).await?;
        }
    }
}

impl Position {
    /// Moves past `piece`, and gives its first place that is inside nothing.
    fn first_gap(&mut self, piece: &[u8]) -> Option<usize> {
        let mut gap = self.is_gap().then_some(0);
        for (place, byte) in piece.iter().enumerate() {
            self.advance(*byte);
            gap = gap.or(self.is_gap().then_some(place + 1));
        }
        gap
    }

    fn is_gap(&self) -> bool {
        self.sequence == State::Ground && self.missing_bytes == 0
    }

    fn advance(&mut self, byte: u8) {
        self.missing_bytes = match byte.leading_ones() {
            0 => 0,
            1 => self.missing_bytes.saturating_sub(1),
            length => length - 1,
        };
        if byte.is_ascii() {
            match state_change(self.sequence, byte) {
                (State::Anywhere, _) => {}
                (next, _) => self.sequence = next,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bell_never_falls_inside_a_sequence_or_a_character() {
        let units = [
            "\x1b[38;5;1m",
            "\x1b]0;ti\u{e9}tle\x07",
            "\x1bPq\x1b\\",
            "\u{1f600}",
            "\x1b(B",
        ];
        for unit in units.map(str::as_bytes) {
            for cut in 1..unit.len() {
                let mut position = Position::default();
                assert_eq!(position.first_gap(&unit[..cut]), Some(0));
                assert_eq!(position.first_gap(&[]), None);
                let rest = [&unit[cut..], b"text"].concat();
                assert_eq!(position.first_gap(&rest), Some(unit.len() - cut));
            }
        }
    }
}
