//! Formats the message of a call that has not run yet.

use crate::Memory;

/// Handles what Mesa's messages use: strings and integers. Widths are ignored.
pub fn format(
    template: &str,
    memory: &impl Memory,
    mut arguments: impl Iterator<Item = u64>,
) -> String {
    let mut text = String::new();
    let mut rest = template;
    while let Some((literal, directive)) = rest.split_once('%') {
        text += literal;
        let conversion = directive.trim_start_matches(|c| "0123456789-+#. hlzjt".contains(c));
        let is_long =
            directive[..directive.len() - conversion.len()].contains(['l', 'z', 'j', 't']);
        let mut characters = conversion.chars();
        let mut next = || arguments.next().unwrap_or(0);
        let narrow = |value: u64| if is_long { value } else { value & 0xffff_ffff };
        text += &match characters.next() {
            Some('%') => "%".into(),
            Some('s') => memory.string(next()).unwrap_or_else(|_| "(null)".into()),
            Some('d' | 'i') if is_long => (next() as i64).to_string(),
            Some('d' | 'i') => (next() as i32).to_string(),
            Some('u') => narrow(next()).to_string(),
            Some('x' | 'X') => format!("{:x}", narrow(next())),
            Some('p') => format!("{:#x}", next()),
            Some('c') => char::from(next() as u8).to_string(),
            _ => "?".into(),
        };
        rest = characters.as_str();
    }
    (text + rest).trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Name;

    impl Memory for Name {
        fn word(&self, address: u64) -> Option<u64> {
            (address == 0x1000).then_some(u64::from_le_bytes(*b"..OpNop\0"))
        }
    }

    #[test]
    fn fills_in_strings_and_integers() {
        let arguments = [0x1002, 0xdead_0000_0007, u64::MAX, 1 << 40, 0].into_iter();
        let text = format("%s: %%%u is %d, %zu, %s\n", &Name, arguments);
        assert_eq!(text, "OpNop: %7 is -1, 1099511627776, (null)");
    }
}
