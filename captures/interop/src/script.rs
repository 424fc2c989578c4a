//! Turns what a test describes into a capture in memory, so that it replays as any other does.

use nirscope_format::{
    Batch, Compile, Dispatch, Expectation, Key, Results, Scalar, ScalarKind, Serial, Source,
};

use crate::{Error, Input, Store};

/// The most that one buffer of a test may hold.
pub const MAX_BUFFER_SIZE: usize = 256 << 20;

pub struct Script {
    batch: Batch<'static>,
    count: u64,
}

impl Script {
    pub fn new() -> Self {
        Self { batch: Batch::in_memory(), count: 0 }
    }

    pub fn compile(&mut self, compile: &Compile) -> Result<Key, Error> {
        Ok(self.batch.compile(compile)?)
    }

    pub fn dispatch(
        &mut self,
        dispatch: Dispatch,
        source: Source,
        expected: Vec<Expectation>,
    ) -> Result<Key, Error> {
        self.count += 1;
        let key = self.batch.dispatch(&Dispatch {
            serial: Serial { stream: 0, ordinal: self.count },
            ..dispatch
        })?;
        self.batch.results(&Results { dispatch: key, source, expected })?;
        Ok(key)
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.batch.bytes().to_vec()
    }

    pub fn finish(self) -> Result<Input, Error> {
        crate::from_capture(Store::Bytes(self.into_bytes().into()))
    }
}

/// Decimal or hexadecimal.
pub fn integer(word: &str) -> Result<i128, String> {
    let digits = word.trim_start_matches(['-', '+']).to_lowercase();
    let value = digits
        .strip_prefix("0x")
        .map_or_else(|| digits.parse(), |hex| i128::from_str_radix(hex, 16));
    value
        .map(|value| if word.starts_with('-') { -value } else { value })
        .map_err(|_| format!("{word} is not a whole number"))
}

pub fn count<T: TryFrom<i128>>(word: &str) -> Result<T, String> {
    T::try_from(integer(word)?).map_err(|_| format!("{word} is out of range"))
}

/// As C's `strtod` reads it.
pub fn float(word: &str) -> Result<f64, String> {
    let text = word.to_lowercase();
    let hexadecimal = || {
        let digits = text.trim_start_matches(['-', '+']).strip_prefix("0x")?;
        let (mantissa, exponent) = digits.split_once('p').unwrap_or((digits, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = exponent.trim_end_matches('f').parse::<i16>().ok().map(i32::from)?
            - 4 * fraction.len() as i32;
        // In two steps, since the power alone may be out of range.
        let size = u128::from_str_radix(&[whole, fraction].concat(), 16).ok()? as f64
            * 2f64.powi(exponent / 2)
            * 2f64.powi(exponent - exponent / 2);
        Some(if text.starts_with('-') { -size } else { size })
    };
    text.parse()
        .ok()
        .or_else(hexadecimal)
        .or_else(|| text.strip_suffix('f')?.parse().ok())
        .ok_or_else(|| format!("{word} is not a number"))
}

pub fn encode(scalar: Scalar, word: &str) -> Result<Vec<u8>, String> {
    match scalar.kind {
        ScalarKind::Float => float(word).map(|value| scalar.encode_float(value)),
        _ => integer(word)
            .map(|value| scalar.encode_integer(value))
            .or_else(|_| float(word).map(|value| scalar.encode_float(value))),
    }
}

/// Values in groups of `lanes`, each group padded with zeros to `stride`.
pub fn pack(
    scalar: Scalar,
    [lanes, stride]: [usize; 2],
    values: impl Iterator<Item = Result<Vec<u8>, String>>,
) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    for (position, value) in values.enumerate() {
        bytes.extend(value?);
        if (position + 1).is_multiple_of(lanes) {
            bytes.resize(bytes.len() + (stride - lanes) * scalar.len(), 0);
        }
        if bytes.len() > MAX_BUFFER_SIZE {
            return Err(format!("a buffer is over the limit of {} MiB", MAX_BUFFER_SIZE >> 20));
        }
    }
    Ok(bytes)
}

/// Each line without its comment, joined to the next if it ends in a backslash, with its number.
pub fn next_statement<'a>(
    lines: &mut impl Iterator<Item = (usize, &'a str)>,
) -> Option<(usize, String)> {
    let (mut first, mut text) = (None, String::new());
    for (number, line) in lines {
        let line = line.split('#').next().unwrap_or_default().trim();
        text = text + line.trim_end_matches('\\') + " ";
        first = first.or((!line.is_empty()).then_some(number));
        if first.is_some() && !line.ends_with('\\') {
            break;
        }
    }
    Some((first?, text.trim().into()))
}

/// The same on every run, and on every machine.
pub fn seeded(position: usize) -> u64 {
    crc32fast::hash(&(position as u64).to_le_bytes()).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn floats_are_read_as_in_c() {
        for (text, value) in [
            ("0x1.8p1", 3.0),
            ("-0x1p-1074", -5e-324),
            ("0x10", 16.0),
            ("1.5f", 1.5),
            ("-INFINITY", f64::NEG_INFINITY),
        ] {
            assert_eq!(super::float(text), Ok(value), "{text}");
        }
    }
}
