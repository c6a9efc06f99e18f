//! Shows the notices of the crates that do not print.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use doberman_host::{Notice, Notices, one_line};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::printer;

const BAR_TEMPLATE: &str = "{msg:22} {wide_bar} {bytes:>10} of {total_bytes:10} {eta:>4}";
const SPINNER_TICK: Duration = Duration::from_millis(120);

pub fn printed() -> Notices {
    let screen = Mutex::new(Screen::default());
    Notices::to(move |notice| {
        let mut screen = screen.lock().unwrap_or_else(PoisonError::into_inner);
        screen.show(notice);
    })
}

#[derive(Default)]
struct Screen {
    /// The last line of stderr while slow work goes on. Only a terminal shows it.
    indicator: Option<ProgressBar>,
}

impl Screen {
    fn show(&mut self, notice: Notice) {
        match notice {
            Notice::Note(message) => self.above_indicator(|| printer::note(message)),
            Notice::Warning(message) => self.above_indicator(|| printer::warning(message)),
            Notice::Output(line) => self.above_indicator(|| printer::relayed(&line)),
            Notice::Progress {
                label,
                done_bytes,
                total_bytes,
            } => {
                let bar = self
                    .indicator
                    .get_or_insert_with(|| bar(label, total_bytes));
                bar.set_position(done_bytes);
            }
            Notice::Step(step) => {
                let spinner = self.indicator.get_or_insert_with(spinner);
                if spinner.is_hidden() {
                    printer::note(one_line(step));
                } else {
                    spinner.set_message(one_line(step));
                }
            }
            Notice::Finished => self.indicator = None,
        }
    }

    fn above_indicator(&self, print: impl FnOnce()) {
        match &self.indicator {
            Some(indicator) => indicator.suspend(print),
            None => print(),
        }
    }
}

fn bar(label: &'static str, total_bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(BAR_TEMPLATE).expect("the template is valid");
    ProgressBar::new(total_bytes)
        .with_style(style)
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
}

fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(SPINNER_TICK);
    spinner
}
