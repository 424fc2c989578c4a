//! Backtraces from gdb, lldb, systemd-coredump and Rust, and what was printed beside them.

use nirscope_evidence::{Cause, Frame, Printed};
use nirscope_nir::Shape;

use crate::at_most;

const MAX_FRAMES: usize = 256;
const MAX_THREADS: usize = 256;

#[derive(Default)]
pub struct Backtrace {
    pub frames: Vec<Frame>,
    pub printed: Printed,
    /// Of all frames, innermost first.
    arguments: Vec<(String, String)>,
}

/// Of several threads' stacks, it takes the first that is in a compiler.
pub fn read(text: &str) -> Backtrace {
    let heads = pattern!(r"(?:^| )(?:\* )?(?:frame )?#(\d+):? | (\d+): ");
    let has_rust = text.contains("stack backtrace:");
    let heads = Vec::from_iter(
        heads
            .captures_iter(text)
            .filter(|head| has_rust || head.get(1).is_some())
            .take(MAX_THREADS * MAX_FRAMES),
    );
    let mut stacks: Vec<Backtrace> = Vec::new();
    let mut expected = usize::MAX;
    for (position, head) in heads.iter().enumerate() {
        let end = heads.get(position + 1).map_or(text.len(), |next| next.get_match().start());
        let own = &text[head.get_match().end()..end];
        let own = at_most(own, 2000);
        let number =
            head.get(1).or(head.get(2)).and_then(|number| number.as_str().parse::<usize>().ok());
        let Some((number, frame)) =
            number.zip(if head.get(1).is_some() { debugger_frame(own) } else { rust_frame(own) })
        else {
            continue;
        };
        if number != expected {
            stacks.push(Backtrace::default());
        }
        expected = number.saturating_add(1);
        if let Some(stack) = stacks.last_mut().filter(|stack| stack.frames.len() < MAX_FRAMES) {
            stack.frames.push(frame);
            let arguments =
                pattern!(r#"[( ](\w+)=(?:\w+@entry=)?(?:(?:0x\w+ )?"([^"]*)"|([^,) ]+))"#)
                    .captures_iter(own);
            stack.arguments.extend(arguments.filter_map(|found| {
                Some((found[1].into(), found.get(2).or(found.get(3))?.as_str().into()))
            }));
        }
    }
    // A lone frame is what `up`, or a debugger's notice of the stop, prints.
    let rank = |stack: &Backtrace| {
        (stack.frames.iter().any(|frame| frame.in_driver), stack.frames.len() > 1)
    };
    let mut stack = stacks.into_iter().rev().max_by_key(rank).unwrap_or_default();
    stack.printed = Printed {
        opcode: stack
            .argument("opcode")
            .and_then(|opcode| opcode.strip_prefix("Spv"))
            .map(Into::into),
        id: stack.argument("value_id").and_then(|id| id.parse().ok()),
        value: (!stack.frames.is_empty()).then(|| printed_value(text)).flatten(),
    };
    stack
}

impl Backtrace {
    pub fn argument(&self, name: &str) -> Option<&str> {
        self.arguments.iter().find(|(each, _)| each == name).map(|(_, value)| value.as_str())
    }

    /// For a stack, or a shell's word at the end of a log, with no message from the driver.
    pub fn cause(&self, text: &str, has_nir: bool) -> Option<Cause> {
        let is_in_driver = self.frames.iter().any(|frame| frame.in_driver);
        if !is_in_driver && !has_nir {
            return None;
        }
        let position =
            |name: &str| self.frames.iter().position(|frame| frame.function.contains(name));
        let argument = |name| self.argument(name).unwrap_or("?").to_owned();
        if position("_vtn_fail").is_some() {
            return Some(Cause::Translator {
                message: self.argument("fmt").unwrap_or("its message is not in the text").into(),
            });
        }
        let has_aborted = position("abort").is_some();
        if let Some(failed) = position("__assert_fail") {
            let caller = self.frames[failed..].iter().find(|frame| frame.in_driver)?;
            let (file, line) = (caller.file.clone().unwrap_or_default(), caller.line.unwrap_or(0));
            return Some(Cause::Assertion {
                expression: argument("assertion"),
                function: caller.function.clone(),
                file,
                line,
            });
        }
        let named = pattern!(
            r"SIG(?:SEGV|ABRT|BUS|FPE|ILL|TRAP)|\((?:SEGV|ABRT|BUS|FPE|ILL)\)|Segmentation fault|Aborted")
        .find(text);
        let name = match named
            .map(|name| name.as_str().trim_matches(['(', ')']).trim_start_matches("SIG"))
        {
            Some("Segmentation fault") => "SIGSEGV".into(),
            Some("Aborted") => "SIGABRT".into(),
            Some(name) => format!("SIG{name}"),
            None if !is_in_driver => return None,
            None if has_aborted => "SIGABRT".into(),
            None => "a signal that the text does not name".into(),
        };
        let address = pattern!(r"fault address[:=] ?0x(\w+)").captures(text);
        Some(Cause::Signal {
            name,
            address: address.and_then(|address| u64::from_str_radix(&address[1], 16).ok()),
        })
    }
}

fn debugger_frame(text: &str) -> Option<Frame> {
    let lldb = pattern!(r"^0x\w+ (?<library>[^ `]+)`(?:\S+ \[inlined\] )?(?<function>[^ (]+)");
    let systemd = pattern!(r"^0x\w+ (?<function>\S+) \((?<library>\S+) \+ 0x\w+\)");
    let gdb = pattern!(
        r"^(?:0x\w+ (?:\[PAC\] )?in )?(?<function>(?:\(anonymous namespace\)|<[^>]*>|[^ (])+) \((?:\)|\w+=)"
    );
    let found =
        lldb.captures(text).or_else(|| systemd.captures(text)).or_else(|| gdb.captures(text))?;
    let text = text.split(" (gdb)").next().unwrap_or(text);
    let library =
        found.name("library").or_else(|| pattern!(r"\) from (\S+)").captures(text)?.get(1));
    let library = library.and_then(|path| path.as_str().rsplit('/').next());
    Some(frame(&found["function"], library, text))
}

fn rust_frame(text: &str) -> Option<Frame> {
    let found = pattern!(r"^(?:0x\w+ - )?((?:<.*?>)?[A-Za-z_:]\S*)").captures(text)?;
    let unhashed = pattern!(r"::h[0-9a-f]{16}$").replace(&found[1], "");
    Some(frame(&Frame::rust_path(&unhashed), None, text))
}

fn frame(function: &str, library: Option<&str>, text: &str) -> Frame {
    let place = pattern!(r" at ([^ :]+):(\d+)").captures(text);
    let (file, line) =
        place.map_or((None, None), |place| (Some(place[1].to_owned()), place[2].parse().ok()));
    let in_driver = [Some(function), library, file.as_deref()].into_iter().flatten().any(is_mesas);
    let function =
        if matches!(function, "n/a" | "??") { library.unwrap_or("??") } else { function };
    Frame { function: function.into(), file, line, library: library.map(Into::into), in_driver }
}

/// The last `nir_def` that a debugger printed: its number and its shape.
fn printed_value(text: &str) -> Option<(u32, Shape)> {
    let fields = pattern!(
        r"index = (\d+),? num_components = (\d+|'\S+')(?: '\S+')?,? bit_size = (\d+|'\S+'|' ')"
    );
    // lldb shows a byte only as a character.
    let byte = |text: &str| match text.trim_matches('\'') {
        inner if inner == text => text.parse().ok(),
        r"\b" => Some(8),
        inner => inner
            .strip_prefix(r"\x")
            .map_or(inner.bytes().next(), |hex| u8::from_str_radix(hex, 16).ok()),
    };
    let found = fields.captures_iter(text).last()?;
    Some((found[1].parse().ok()?, Shape { components: byte(&found[2])?, bits: byte(&found[3])? }))
}

/// Whether a function, a library or a source file is one of Mesa's, by its name.
pub fn is_mesas(name: &str) -> bool {
    let mesas = pattern!(concat!(
        r"src/(?:compiler|gallium|mesa|amd|intel|freedreno|nouveau|panfrost|asahi|broadcom|etnaviv",
        r"|imagination|microsoft|vulkan/(?:runtime|util|wsi))/|mesa[^ /]*/src/",
        r"|libvulkan_|_dri\.so|libgallium|RusticlOpenCL",
        r"|(?:^|[ /*])(?:_?nir_|_?vtn_|spirv_to_nir|aco::|radv_|lvp_|brw_|anv_|ir3_|lp_build_)",
        r"|^(?:rusticl|mesa_rust|nak_rs)::",
    ));
    mesas.is_match(name)
}
