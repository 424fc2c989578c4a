//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

/// The default of `--timeout`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A debugger for GPU shader compilers: says what went wrong, where, and whose fault it is.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Example:
  nirscope driver build 25.0.7
  nirscope run --driver 25.0.7 -- ./my-application

Exit codes: 0 nothing wrong, 1 a failure found, 2 bad usage or unreadable input,
125 no failure found but not everything could be tested."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run an application with the probe in its driver, and diagnose the first failure
    #[command(after_help = "Example:\n  \
                            nirscope run --driver 25.0.7 -- ffmpeg -init_hw_device opencl ...")]
    Run(Run),
    /// Only record an application's compiles and dispatches; exits as the application did
    #[command(after_help = "Example:\n  nirscope capture -o app.nscap -- ./my-application")]
    Capture(Capture),
    /// Compile and dispatch captures, archives, tests or shaders again, and diagnose the first
    /// failure
    #[command(after_help = "Examples:\n  \
                            nirscope replay app.nscap\n  \
                            nirscope replay --driver ~/mesa/build --against system app.nscap\n  \
                            nirscope replay --driver ~/mesa/build --trace blur.nscap blur.comp")]
    Replay(Replay),
    /// Put the JSON reports of a sweep's shards together
    #[command(after_help = "Example:\n  nirscope merge shard-*.json")]
    Merge {
        /// What each `replay --shard I/N --json` printed
        #[arg(required = true, value_name = "REPORT")]
        reports: Vec<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Find the pass or the commit that a failure comes from
    #[command(
        subcommand,
        after_help = "Example:\n  nirscope bisect passes --driver 25.0.7 app.nscap"
    )]
    Bisect(BisectCommand),
    /// Shrink an input to the smallest case that fails in the same way
    #[command(
        after_help = "Example:\n  nirscope reduce --driver ~/mesa/build app.nscap -o small.nscap"
    )]
    Reduce(Export),
    /// Write what fails as an Amber or piglit test, a Fossilize archive, SPIR-V or a bug report
    #[command(after_help = "Examples:\n  \
                            nirscope export --driver ~/mesa/build small.nscap -o test.amber\n  \
                            nirscope export --driver ~/mesa/build small.nscap -o report.md")]
    Export(Export),
    /// Diagnose a pasted bug report, a log or a core file, with no driver at hand
    #[command(after_help = "Examples:\n  \
                            xclip -o | nirscope explain -\n  \
                            nirscope explain --spirv fail-0.spirv report.txt")]
    Explain(Explain),
    /// Walk a compile pass by pass, starting on the instruction at fault
    #[command(after_help = "Examples:\n  \
                            nirscope tui trace.nscap\n  \
                            nirscope tui --driver 25.0.7 blur.comp\n  \
                            nirscope tui report.txt")]
    Tui(Tui),
    /// Print the TUI's views as text or JSON: compiles, passes, NIR, diffs and values
    #[command(after_help = "Examples:\n  \
                            nirscope show trace.nscap\n  \
                            nirscope show trace.nscap c1\n  \
                            nirscope show trace.nscap c1 --step 12 --diff\n  \
                            nirscope show trace.nscap --history %174\n  \
                            nirscope show trace.nscap d1 --values --invocation 5,2")]
    Show(Show),
    /// Start GDB with the `nir` commands loaded; all arguments are GDB's
    #[command(
        after_help = "Example:\n  nirscope gdb -ex 'nir break failure' --args ./my-application"
    )]
    Gdb {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Start LLDB with the `nir` commands loaded; all arguments are LLDB's
    #[command(after_help = "Example:\n  nirscope lldb -o 'nir break failure' -- ./my-application")]
    Lldb {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Say which loaders, drivers, targets and debuggers work here, and what would fix the rest
    #[command(after_help = "Example:\n  nirscope doctor")]
    Doctor {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// List drivers, or build a debuggable Mesa
    #[command(subcommand, after_help = "Example:\n  nirscope driver build 25.0.7")]
    Driver(DriverCommand),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(nirscope completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    #[command(after_help = "Example:\n  nirscope man ~/.local/share/man/man1")]
    Man { folder: PathBuf },
    #[command(hide = true)]
    Worker,
}

#[derive(Subcommand)]
pub enum BisectCommand {
    /// Find the first pass run after which a dispatch's result changes; needs no good driver
    #[command(after_help = "Examples:\n  \
                            nirscope bisect passes --driver ~/mesa/build app.nscap\n  \
                            nirscope bisect passes --driver 25.0.7 --only d7 --trace d7.nscap app.nscap")]
    Passes(BisectPasses),
    /// Find the commit of Mesa's that brought a failure in, building in a work tree of our own
    #[command(after_help = "Example:\n  \
                            nirscope bisect commits app.nscap --source ~/mesa --good mesa-25.0.0 --bad main")]
    Commits(BisectCommits),
    /// Build and judge the commit that is checked out, for `git bisect run`
    #[command(
        after_help = "Example:\n  git bisect run nirscope bisect step --driver build ~/app.nscap"
    )]
    Step(BisectStep),
}

#[derive(Subcommand)]
pub enum DriverCommand {
    /// Show the drivers that --driver can name, and how much each lets us see
    #[command(after_help = "Example:\n  nirscope driver list")]
    List {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Build lavapipe, rusticl, llvmpipe and zink with assertions and debug info, into the cache
    #[command(after_help = "Examples:\n  \
                            nirscope driver build 25.0.7\n  \
                            nirscope driver build ~/mesa --name work --no-opencl")]
    Build(Build),
}

#[derive(Args)]
#[command(mut_arg("dispatches", |argument| argument.default_value_if("check", "true", "distinct")))]
pub struct Run {
    /// The capture to write [default: named for the application]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub driver: DriverChoice,
    /// Then evaluate every recorded dispatch after each pass, and name the pass that changes a
    /// result
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub diagnosis: Diagnosis,
    #[command(flatten)]
    pub data: Data,
    /// The application and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "APP")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Capture {
    /// The capture to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub driver: DriverChoice,
    #[command(flatten)]
    pub data: Data,
    /// The application and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "APP")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Data {
    /// Whose data to keep: first (a few of each kernel), distinct (all whose data differs; the
    /// default with --check), all, none, d5-d9, c3, or a kernel's name
    #[arg(long, value_name = "WHICH", default_value = "first", value_parser = selection)]
    pub dispatches: String,
    /// Keep no more data once the capture is this large
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    pub size_limit: bytesize::ByteSize,
    /// Store the application's arguments in the capture, not only the program's name
    #[arg(long)]
    pub keep_command_line: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Id {
    Compile(usize),
    Dispatch(usize),
}

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&match *self {
            Id::Compile(index) => nirscope_format::item_name(index),
            Id::Dispatch(index) => nirscope_format::dispatch_name(index),
        })
    }
}

#[derive(Args, Default)]
pub struct Dispatching {
    #[command(flatten)]
    pub driver: DriverChoice,
    /// Replay only these compiles or dispatches: c3, or c3,d7
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = item)]
    pub only: Vec<Id>,
    /// Compare with this driver: results, in place of those in the input, and failures and NIR
    #[arg(long, value_name = "DRIVER")]
    pub against: Option<String>,
    /// How far floats may differ, relative to their size [default: 1e-2, 1e-4 or 1e-10, by their
    /// bits]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub tolerance: Option<f64>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Depth {
    /// Check a large dispatch after every pass too, where bisecting would do
    #[arg(long)]
    pub every_snapshot: bool,
}

#[derive(Args)]
pub struct BisectPasses {
    /// A capture, a piglit or Amber test, or a compute shader
    pub input: PathBuf,
    #[command(flatten)]
    pub choice: Dispatching,
    /// Write the NIR after each pass, and the dispatches' data, to a file
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub depth: Depth,
    #[command(flatten)]
    pub diagnosis: Diagnosis,
}

#[derive(Args)]
pub struct BisectCommits {
    /// Anything that replay takes
    pub input: PathBuf,
    /// A git checkout of Mesa, which is only read
    #[arg(long, value_name = "DIR")]
    pub source: PathBuf,
    /// A commit without the failure
    #[arg(long, value_name = "REV")]
    pub good: String,
    /// A later one with it
    #[arg(long, value_name = "REV")]
    pub bad: String,
    /// A shell command that builds the driver, run in our work tree [default: lavapipe and
    /// rusticl, with assertions]
    #[arg(long, value_name = "COMMAND")]
    pub build: Option<String>,
    /// Where that leaves the driver, from the work tree [default: $NIRSCOPE_BUILD, or a meson
    /// build folder in the tree]
    #[arg(long, value_name = "PATH", requires = "build")]
    pub driver: Option<PathBuf>,
    /// Replay only these compiles or dispatches: c3, or c3,d7
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = item)]
    pub only: Vec<Id>,
    #[command(flatten)]
    pub diagnosis: Diagnosis,
}

#[derive(Args)]
pub struct BisectStep {
    /// Anything that replay takes
    pub input: PathBuf,
    #[command(flatten)]
    pub choice: Dispatching,
    /// Only this failure is bad; a commit with another is skipped
    #[arg(long)]
    pub signature: Option<String>,
    /// A shell command that builds the driver [default: ninja, if the driver is a meson build
    /// folder]
    #[arg(long, value_name = "COMMAND")]
    pub build: Option<String>,
    #[command(flatten)]
    pub diagnosis: Diagnosis,
}

#[derive(Args)]
pub struct Export {
    /// Anything that replay takes
    pub input: PathBuf,
    /// What to write, by its ending: .nscap, .amber, .cl, .shader_test, .foz, .spv or .md
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub file: PathBuf,
    #[command(flatten)]
    pub choice: Dispatching,
    #[command(flatten)]
    pub diagnosis: Diagnosis,
}

#[derive(Args, Default)]
pub struct Replay {
    /// Captures, Fossilize archives, SPIR-V, SPIR-V assembly, GLSL, OpenCL C, piglit or Amber
    /// tests, or folders of them
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub choice: Dispatching,
    /// Write the NIR after each pass, and the dispatches' data, to a file
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Put all the shaders into one pipeline, and generate only the stages that are missing
    #[arg(long)]
    pub pipeline: bool,
    /// Go on after a failure, and show the smallest example of each kind
    #[arg(long)]
    pub keep_going: bool,
    /// Replay only every Nth compile, from the Ith on, and keep going; `merge` puts the reports
    /// together
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<[usize; 2]>,
    /// Write a JUnit test case for each compile, and keep going
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Leave the checking of passes to Mesa's own validator, and follow them only to explain a
    /// stop
    #[arg(long, conflicts_with_all = ["check", "every_snapshot", "trace", "against", "debugger"])]
    pub quick: bool,
    /// How much memory one worker may take [default: its share of three quarters of what is free]
    #[arg(long, value_name = "SIZE")]
    pub memory_limit: Option<bytesize::ByteSize>,
    /// Evaluate every dispatch after each pass, and name the pass that changes a result
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub depth: Depth,
    /// How many workers to run [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// When to make up a dispatch or a draw, so that a driver for the CPU runs its back end
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub backend: Backend,
    /// Then run the failing compile in a debugger, and stop just before the pass run that fails
    #[arg(long, conflicts_with = "json")]
    pub debugger: Option<Debugger>,
    #[command(flatten)]
    pub diagnosis: Diagnosis,
    /// More arguments for that debugger
    #[arg(last = true, value_name = "ARGUMENT", requires = "debugger")]
    pub debugger_arguments: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Debugger {
    Gdb,
    Lldb,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Backend {
    /// For everything but Fossilize archives
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(Args)]
pub struct Explain {
    /// The file, or - for standard input
    pub input: PathBuf,
    /// The module that failed, if the text lacks it
    #[arg(long, value_name = "FILE")]
    pub spirv: Option<PathBuf>,
    /// More known signatures
    #[arg(long, value_name = "FILE")]
    pub signatures: Option<PathBuf>,
    /// Write the passes of a NIR_DEBUG=print log to a file, for `tui` and `show`
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Tui {
    /// A trace, or anything that replay or explain takes
    pub input: PathBuf,
    /// The item to open: c3 [default: the first that failed]
    #[arg(value_name = "ID")]
    pub item: Option<String>,
    #[command(flatten)]
    pub replay: Replaying,
}

#[derive(Args)]
#[command(group = ArgGroup::new("view"))]
pub struct Show {
    /// A trace, or anything that replay or explain takes
    pub input: PathBuf,
    /// The item to show: c3. Alone, it lists the passes [default: the first that failed]
    #[arg(value_name = "ID")]
    pub item: Option<String>,
    /// List every dispatch of a capture, and whether its data is kept
    #[arg(long, group = "view", conflicts_with = "item")]
    pub dispatches: bool,
    /// List passes that changed nothing, too
    #[arg(long, requires = "item")]
    pub all: bool,
    /// List only passes whose names hold this
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true,
        requires = "item"
    )]
    pub filter: String,
    /// The step of that list to show [default: where the failure shows, or else the first]
    #[arg(long, value_name = "N")]
    pub step: Option<usize>,
    /// Print the NIR after the step, as --step alone does
    #[arg(long, group = "view")]
    pub nir: bool,
    /// Print what the step changed
    #[arg(long, group = "view")]
    pub diff: bool,
    /// Compare with this step, and not with the one before
    #[arg(long, value_name = "N", requires = "diff")]
    pub from: Option<usize>,
    /// Print the diff in two columns
    #[arg(long, requires = "diff")]
    pub side_by_side: bool,
    /// Put what a dispatch computes beside each instruction, in the NIR or in a diff
    #[arg(long, conflicts_with_all = [
        "value", "history", "graph", "spirv", "source", "asm", "stack", "dispatches", "image",
    ])]
    pub values: bool,
    /// Whose values: a global ID [default: where the failure shows, or else the first]
    #[arg(long, value_name = "X,Y,Z", requires = "values")]
    #[arg(value_parser = nirscope_views::parse_invocation)]
    pub invocation: Option<[u64; 3]>,
    /// Which time round the invocation's loops, counted through all of them
    #[arg(long, value_name = "N", requires = "values")]
    pub iteration: Option<NonZeroUsize>,
    /// Save an image that a dispatch leaves as a PNG, with its wrong texels marked
    #[arg(long, value_name = "FILE", group = "view")]
    pub image: Option<PathBuf>,
    /// Which image: a binding, SET:BINDING, or an argument's position [default: the first that is
    /// wrong or written]
    #[arg(long, value_name = "N", requires = "image", value_parser = nirscope_views::parse_binding)]
    pub binding: Option<[u32; 2]>,
    /// Print a value's type, definition, operands and uses
    #[arg(long, value_name = "%N", group = "view")]
    pub value: Option<String>,
    /// Print the passes that created, changed and removed a value
    #[arg(long, value_name = "%N", group = "view")]
    pub history: Option<String>,
    /// Print the control-flow graph, and why a definition does not dominate a use
    #[arg(long, group = "view")]
    pub graph: bool,
    /// The function to look in, if the shader has several
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// Print the SPIR-V
    #[arg(long, group = "view")]
    pub spirv: bool,
    /// Print the source
    #[arg(long, group = "view")]
    pub source: bool,
    /// Print the machine code and its statistics
    #[arg(long, group = "view")]
    pub asm: bool,
    /// Print the driver's stack at the failure
    #[arg(long, group = "view")]
    pub stack: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub replay: Replaying,
}

impl Show {
    /// Whether it asks for no more than a list, of items or of passes.
    pub fn is_list(&self) -> bool {
        let named = [&self.value, &self.history, &self.function].iter().any(|name| name.is_some());
        !(named
            || self.step.is_some()
            || self.nir
            || self.values
            || self.image.is_some()
            || self.diff
            || self.graph
            || self.spirv
            || self.source
            || self.asm
            || self.stack)
    }
}

#[derive(Args)]
#[command(next_help_heading = "If the input has to be replayed")]
pub struct Replaying {
    /// As for replay. Naming one has a trace replayed afresh [default: system]
    #[arg(long, value_name = "DRIVER")]
    pub driver: Option<String>,
    /// A GPU that is not there: radv:navi21
    #[arg(long)]
    pub target: Option<String>,
    /// Go on after a failure
    #[arg(long)]
    pub keep_going: bool,
    /// Evaluate every dispatch after each pass, and name the pass that changes a result
    #[arg(long)]
    pub check: bool,
    /// How long one driver call may take before it counts as a hang
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Build {
    /// Mesa's source folder, a tarball of it, or a version number
    pub source: String,
    /// What --driver will call it [default: its version]
    #[arg(long)]
    pub name: Option<String>,
    /// Build this target's driver and shim, in place of those for the CPU; may be given again
    #[arg(long)]
    pub target: Vec<String>,
    /// Build only lavapipe, or the targets, and without optimization; its default name ends in -quick
    #[arg(long)]
    pub quick: bool,
    /// Leave out rusticl, and all that it needs
    #[arg(long)]
    pub no_opencl: bool,
    /// Leave out OpenGL, zink and windows on X11
    #[arg(long)]
    pub no_opengl: bool,
    /// More options for `meson setup`, which override ours
    #[arg(last = true, value_name = "MESON_OPTION")]
    pub meson_options: Vec<String>,
}

#[derive(Args, Clone, Default)]
pub struct DriverChoice {
    /// system, a name from `driver list`, an install prefix, a meson build folder or an ICD file
    #[arg(long = "driver", value_name = "DRIVER", default_value = "system")]
    pub name: String,
    /// Compile for a GPU that is not there: radv:navi21, turnip:a660
    #[arg(long)]
    pub target: Option<String>,
}

#[derive(Args, Clone, Default)]
pub struct Diagnosis {
    /// How long one driver call may take before it counts as a hang
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub timeout: Duration,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args, Clone, Default)]
pub struct Output {
    /// Print one JSON object, and nothing else, on standard output
    #[arg(long)]
    pub json: bool,
    /// List every finding and every frame
    #[arg(short, long)]
    pub verbose: bool,
}

/// `c3` is the compile at position 2.
pub fn item(text: &str) -> Result<Id, String> {
    let position = |letter| {
        text.strip_prefix(letter).and_then(|number| number.parse::<usize>().ok()?.checked_sub(1))
    };
    let id = position('c').map(Id::Compile).or_else(|| position('d').map(Id::Dispatch));
    id.ok_or_else(|| "compiles are named c1, c2 and so on, and dispatches d1, d2".into())
}

fn shard(text: &str) -> Result<[usize; 2], String> {
    let numbers = text
        .split_once('/')
        .and_then(|(index, count)| Some([index.parse().ok()?, count.parse().ok()?]));
    numbers
        .filter(|[index, count]| (1..=*count).contains(index))
        .ok_or_else(|| "give I/N, with I from 1 to N".into())
}

fn selection(text: &str) -> Result<String, String> {
    text.parse::<nirscope_recorder::Selection>().map(|_| text.into()).map_err(|why| why.to_string())
}

fn share(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "give a number from 0 to 1".into())
}

fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "give a number of seconds above zero".into())
}
