//! Undoes what terminals, loggers, mailers and bug trackers do to a driver's output.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustc_hash::FxHashMap;

use crate::{Error, MAX_BYTES, Result};

/// Threads are told apart within this much text.
const BLOCK: u64 = 1 << 20;

/// What may stand before a line, any number of times. A group captures a thread's number.
const PREFIX: &str = concat!(
    r"^(?:>+ ?",
    r"|```\w*",
    // Times: the kernel's, ISO 8601, a bare clock, syslog.
    r"|\[ *\d+\.\d+\] ?",
    r"|\[?(?:(?:\d{4}-)?\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?(?: |$)",
    r"|[A-Z][a-z]{2} [ 0-9]\d \d\d:\d\d:\d\d \S+ \S+\]:(?: |$)",
    // Wine, logcat in its two forms, and the tags of other loggers.
    r"|(?:\d+\.\d+:)?(?:[0-9a-f]{4}:)?([0-9a-f]{4}):(?:(?:err|warn|fixme|trace):\w+:\w+ ?)?",
    r"| *\d+ +(\d+) [VDIWEF] \S+ *:(?: |$)",
    r"|[VDIWEF]/\S+ *\( *\d+\):(?: |$)",
    r"|\[(?:[Tt]hread|tid|TID|T)[ :=#-]*(\w+)\]:?(?: |$)",
    r"|\[[A-Za-z][-0-9A-Za-z_ .:/]*\]:?(?: |$)",
    r"|MESA[-A-Za-z]*: (?:error|warning|info|debug):(?: |$)",
    r"|(?:ERROR|WARN|WARNING|INFO|DEBUG|err|warn|info):(?: +|$))",
);

/// Hands over clean UTF-8, in whole lines.
pub fn for_each_block(source: impl Read, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let (mut reader, mut bytes) = (BufReader::new(decoded), Vec::new());
    loop {
        bytes.clear();
        if reader.by_ref().take(BLOCK).read_to_end(&mut bytes)? == 0 {
            return Ok(());
        }
        if reader.by_ref().take(MAX_BYTES as u64).read_until(b'\n', &mut bytes)? == MAX_BYTES {
            return Err(Error::TooLarge("one line"));
        }
        // The strict check is much the faster.
        let text =
            str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Cow::from);
        take(&without_prefixes(&plain(&text)))?;
    }
}

/// With no escapes, colours or carriage returns.
fn plain(text: &str) -> Cow<'_, str> {
    if text.is_ascii()
        && !text.contains('\0')
        && memchr::memchr3(b'\\', b'\r', 0x1b, text.as_bytes()).is_none()
    {
        return text.into();
    }
    let unescaped = |line: &str| match line.matches(r"\n").count() {
        // A lone one is more likely part of a string that the text quotes.
        0 | 1 => line.to_owned(),
        _ => [(r"\r\n", "\n"), (r"\n", "\n"), (r"\t", " "), (r#"\""#, "\""), (r"\u001b", "\x1b")]
            .iter()
            .fold(line.to_owned(), |line, (from, to)| line.replace(from, to)),
    };
    let text: String =
        text.replace("\r\n", "\n").split(['\n', '\r']).map(|line| unescaped(line) + "\n").collect();
    let text = pattern!("\x1b\\[[0-9;?]*[A-Za-z]|[\0\u{feff}\u{200b}]").replace_all(&text, "");
    text.replace('\u{a0}', " ").into()
}

/// Also brings each thread's lines together, in the order that the threads first speak.
fn without_prefixes(text: &str) -> String {
    let prefix = pattern!(PREFIX);
    let mut threads = vec![String::with_capacity(text.len())];
    let (mut known, mut current) = (FxHashMap::default(), 0);
    for mut line in text.lines() {
        while !line.starts_with("    ") && prefix.is_match(line) {
            let Some(found) = prefix.captures(line) else { break };
            if let Some(thread) = found.iter().skip(1).flatten().next() {
                current = *known.entry(thread.as_str()).or_insert(threads.len());
                threads.resize(threads.len().max(current + 1), String::new());
            }
            line = &line[found[0].len()..];
        }
        threads[current].push_str(line);
        threads[current].push('\n');
    }
    if threads.len() == 1 { threads.swap_remove(0) } else { threads.concat() }
}
