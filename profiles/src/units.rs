//! Sizes and time limits.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::ValueError;
use crate::text_value::text_value;

/// Largest first, so that a size is shown in the largest unit that divides it.
const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1_000),
    ("B", 1),
];
/// Sums and roundings of sizes below this cannot overflow.
const MAX_SIZE: u64 = 1 << 50;
/// Adding a limit below this to any clock reading cannot overflow.
const MAX_TIME: Duration = Duration::from_hours(24 * 366);

/// A number of bytes, written with its unit: `512MiB`, `1.5GB`, `2G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(u64);

impl Size {
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    pub const fn from_mebibytes(mebibytes: u64) -> Self {
        Self(mebibytes << 20)
    }

    pub const fn bytes(self) -> u64 {
        self.0
    }

    /// Whole mebibytes, rounded up.
    pub const fn mebibytes(self) -> u64 {
        self.0.div_ceil(1 << 20)
    }
}

impl FromStr for Size {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let bytes = parse_bytes(text.trim()).ok_or_else(|| {
            ValueError::new(
                format!("{text:?} is not a size"),
                "write a number and a unit (B, KiB, MiB, GiB, TiB, kB, MB, GB, TB), as in \"512MiB\"",
            )
        })?;
        match u64::try_from(bytes) {
            Ok(bytes @ 1..=MAX_SIZE) => Ok(Self(bytes)),
            _ => Err(ValueError::new(
                format!("the size {text:?} is out of range"),
                format!("give a size from 1B to {}", Self(MAX_SIZE)),
            )),
        }
    }
}

fn parse_bytes(text: &str) -> Option<u128> {
    let (number, unit) =
        text.split_at(text.find(|letter: char| !letter.is_ascii_digit() && letter != '.')?);
    let unit = unit.trim_start();
    // `2G` and `2Gi` mean 2GiB, as they do to Docker and to Kubernetes.
    let spellings = [unit.to_owned(), format!("{unit}iB"), format!("{unit}B")];
    let (_, scale) = spellings.iter().find_map(|spelling| {
        UNITS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(spelling))
    })?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10_u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    Some(digits.checked_mul(u128::from(*scale))? / divisor)
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, scale) = UNITS
            .iter()
            .find(|(_, scale)| self.0 >= *scale && self.0.is_multiple_of(*scale))
            .unwrap_or(&("B", 1));
        formatter.pad(&format!("{}{name}", self.0 / scale))
    }
}

text_value!(Size, "a size such as \"512MiB\"");

/// A length of time above zero, written with its unit: `90s`, `30m`, `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimeLimit(Duration);

impl TimeLimit {
    pub const fn new(duration: Duration) -> Self {
        Self(duration)
    }

    pub const fn duration(self) -> Duration {
        self.0
    }
}

impl FromStr for TimeLimit {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let duration = humantime::parse_duration(text.trim()).map_err(|_| {
            ValueError::new(
                format!("{text:?} is not a length of time"),
                "write a number and a unit (ms, s, m, h, d), as in \"30m\"",
            )
        })?;
        if duration.is_zero() || duration > MAX_TIME {
            return Err(ValueError::new(
                format!("the time {text:?} is out of range"),
                "give a time above zero and of a year at most",
            ));
        }
        Ok(Self(duration))
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(formatter)
    }
}

text_value!(TimeLimit, "a length of time such as \"30m\"");
