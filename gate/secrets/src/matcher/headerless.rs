//! Raw deflate and brotli have no signature. Both are tried on a stream that starts like neither text nor
//! any other compression, and dropped at their first error.

use super::layer::{Outlet, Scan, View};
use super::magic;
use crate::Refusal;
use crate::compression::{Codec, Format, State};
use crate::words::is_text;

/// How many bytes decide.
const SAMPLE: usize = 12;

#[derive(Default)]
pub(super) struct Headerless {
    decided: bool,
    attempts: Vec<(Codec, Outlet)>,
}

impl Headerless {
    pub(super) fn advance(
        &mut self,
        view: &View<'_>,
        mut fresh: usize,
        scan: &mut Scan<'_>,
    ) -> Result<(), Refusal> {
        if !self.decided {
            let Some(sample) = view.bytes.get(..SAMPLE) else {
                return Ok(());
            };
            (self.decided, fresh) = (true, 0);
            if !sample.iter().all(|&byte| is_text(byte))
                && !matches!(magic::find(sample), Some((0, _)))
            {
                for format in [Format::Deflate, Format::Brotli] {
                    let codec = Codec::new(format, scan.limits.memory())?;
                    self.attempts.push((codec, Outlet::default()));
                }
            }
        }
        for (mut codec, mut outlet) in std::mem::take(&mut self.attempts) {
            let name = codec.format().name();
            let (_, state) = codec.feed(&view.bytes[fresh..], &mut |piece| {
                scan.limits.expand(piece.len())?;
                outlet.pending.extend_from_slice(piece);
                outlet.drain(name, view.place, scan)
            })?;
            match state {
                State::Open => self.attempts.push((codec, outlet)),
                State::Failed(why) if why.is_lack_of_memory() => return Err(why.into()),
                State::Ended | State::Failed(_) => outlet.finish(name, scan)?,
            }
        }
        Ok(())
    }
}
