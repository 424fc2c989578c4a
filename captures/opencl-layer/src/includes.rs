//! Finds the files that a program includes, so that it builds on a machine without them.

use std::path::{Component, Path, PathBuf};

use nirscope_format::{Blob, Program};

const MAX_HEADERS: usize = 4096;
const MAX_SIZE: u64 = 16 << 20;

/// Conditions are not evaluated, so it may add more than the compiler reads. A name that a macro
/// gives is missed.
pub fn add(program: &mut Program) {
    let words = shlex::split(&program.options).unwrap_or_default();
    let named = words.iter().enumerate().filter_map(|(at, word)| {
        if word == "-I" { words.get(at + 1).map(String::as_str) } else { word.strip_prefix("-I") }
    });
    let folders = Vec::from_iter(named.chain(["."]).map(Path::new));
    let mut pending = program.headers.clone();
    pending.push((String::new(), program.code.clone()));
    while let Some((includer, code)) = pending.pop().filter(|_| program.headers.len() < MAX_HEADERS)
    {
        for name in String::from_utf8_lossy(code.bytes()).lines().filter_map(included) {
            let names = [Path::new(&includer).with_file_name("").join(name), name.into()];
            let read = |name: String| {
                let path = folders.iter().map(|folder| folder.join(&name)).find(|path| {
                    path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SIZE)
                })?;
                Some((name, Blob::new(std::fs::read(path).ok()?)))
            };
            let found = names.iter().filter_map(|name| within(name)).find_map(read);
            if let Some(header) =
                found.filter(|(name, _)| program.headers.iter().all(|(known, _)| known != name))
            {
                program.headers.push(header.clone());
                pending.push(header);
            }
        }
    }
}

fn included(line: &str) -> Option<&str> {
    let rest = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
    rest.trim_start().strip_prefix(['"', '<'])?.split(['"', '>']).next()
}

/// Without its dots. `None` if it leads out of the folder that it is looked up in.
fn within(name: &Path) -> Option<String> {
    let mut plain = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => plain.push(part),
            Component::CurDir => {}
            Component::ParentDir if plain.pop() => {}
            _ => return None,
        }
    }
    plain.into_os_string().into_string().ok()
}
