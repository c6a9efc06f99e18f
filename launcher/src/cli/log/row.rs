//! An event as one line of the terminal.

use std::ops::Range;

use doberman_host::one_line;
use doberman_log::{Entry, Label, describe};

use crate::printer;

/// Where `12:34:56.789` stands in a time of RFC 3339.
const TIME_OF_DAY: Range<usize> = 11..23;
/// The width of the number, the time and the label, with their gaps.
const TEXT_COLUMN: usize = 31;

pub fn print(entry: &Entry) {
    let number = format!("#{}", entry.seq);
    let time = time_of_day(entry);
    let label = Label::of(&entry.event);
    let text = describe(&entry.event);
    let cause = match entry.event.cause() {
        Some(seq) => format!(" [#{seq}]"),
        None => String::new(),
    };
    let row = format!("{number:>6}  {time}  {label:7}  {text}{cause}");
    printer::data(one_line(row));
}

/// A remark of our own, beneath the text of the rows.
pub fn print_remark(remark: &str) {
    printer::data(format_args!("{:TEXT_COLUMN$}{remark}", ""));
}

/// In UTC, to the millisecond. It is the log's text, and as foreign as the rest.
pub fn time_of_day(entry: &Entry) -> &str {
    entry.time.get(TIME_OF_DAY).unwrap_or(&entry.time)
}
