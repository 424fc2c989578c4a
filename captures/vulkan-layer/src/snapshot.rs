//! Takes a dispatch's data where it runs, in the middle of the application's own command buffer.
//!
//! Commands before and after it copy its resources out, so the inputs are just what earlier
//! commands left. The courier writes the copies to the capture while the device goes on.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use ash::vk;
use nirscope_format::{Dispatch, Key, Launch, Serial};
use nirscope_recorder::{self as recorder, Head, Inputs, MAX_RUNS, Moment, Wish, guarded, locked};

use crate::copying::Copying;
use crate::device::Device;
use crate::plan::{Plan, Problem};
use crate::recording::{Groups, Recording};
use crate::shader::Shader;

/// How long a submission waits for an earlier one of the same commands. That one may itself be
/// waiting for something that the application does later.
const PATIENCE: Duration = Duration::from_secs(5);

const OVERWRITTEN: &str = "it ran again before its data could be taken";

pub struct Snapshot {
    launch: Launch,
    /// It may be submitted again while it is running.
    is_simultaneous: bool,
    copying: Result<Copying, Problem>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    was_taken: bool,
    /// A run may be under way that we are not counting.
    is_untracked: bool,
    stage: Stage,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    AwaitsInputs(Serial),
    /// With what was written.
    AwaitsOutputs(Option<(Key, Box<Inputs>)>),
}

impl State {
    fn is_armed(&self) -> bool {
        !matches!(self.stage, Stage::Idle)
    }
}

impl Snapshot {
    pub unsafe fn begin(
        device: &Device,
        shader: &Shader,
        recording: &mut Recording,
        commands: vk::CommandBuffer,
        groups: Groups,
        wish: Wish,
    ) -> Self {
        let launch = shader.kernel.launch(groups.grid());
        let copying = Plan::new(device, shader, recording).and_then(|plan| unsafe {
            Copying::new(device, plan, recording, (launch.clone(), groups), wish)
        });
        if let Ok(copying) = &copying {
            unsafe { copying.record(commands, Moment::Before) };
        }
        let is_simultaneous =
            recording.usage.contains(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE);
        Self { launch, is_simultaneous, copying, state: Mutex::default() }
    }

    pub unsafe fn end(&self, commands: vk::CommandBuffer) {
        if let Ok(copying) = &self.copying {
            unsafe { copying.record(commands, Moment::After) };
        }
    }

    pub fn is_wanted_as(&self, serial: Serial) -> bool {
        recorder::is_wanted_at(serial.ordinal)
            && (recorder::keeps_repeats() || !locked(&self.state).was_taken)
    }

    /// Gets ready for a submission in which the dispatch runs as each of `serials`. Returns whether
    /// the courier has anything to take. Each run overwrites the copies, so only the last can be.
    pub unsafe fn arm(&self, serials: &[Serial]) -> bool {
        let Some((&last, earlier)) = serials.split_last() else { return false };
        self.finish_earlier_submission();
        let wanted = |serial: &&Serial| recorder::keeps_repeats() && self.is_wanted_as(**serial);
        earlier.iter().filter(wanted).for_each(|&serial| self.give_up(serial, OVERWRITTEN));

        let is_wanted = self.is_wanted_as(last);
        let mut state = locked(&self.state);
        match &self.copying {
            _ if !is_wanted => {}
            Err(problem) => self.give_up(last, problem),
            Ok(_) if state.is_untracked || serials.len() > MAX_RUNS => {
                self.give_up(last, OVERWRITTEN)
            }
            Ok(copying) if copying.plan.is_outdated() => {
                self.give_up(last, "its descriptors were updated after it was recorded")
            }
            Ok(copying) => {
                unsafe { copying.area.change_head(|head| head.expect(serials)) };
                state.stage = Stage::AwaitsInputs(last);
            }
        }
        state.was_taken |= is_wanted;
        state.is_untracked |= self.is_simultaneous && !state.is_armed();
        state.is_armed()
    }

    pub fn is_armed(&self) -> bool {
        locked(&self.state).is_armed()
    }

    /// Takes all that the device has left, before that is overwritten or freed.
    pub fn settle(&self) {
        while self.advance() == Some(true) {}
    }

    /// Does what can be done now. Returns whether that was anything, or `None` when all is done.
    pub fn advance(&self) -> Option<bool> {
        let Copying { staging, area, .. } = self.copying.as_ref().ok()?;
        let mut state = locked(&self.state);
        let (head, memory) = (area.head(), unsafe { area.bytes() });
        match state.stage {
            Stage::Idle => None,
            Stage::AwaitsInputs(serial) if head.has_reached(Moment::Before) => {
                let write = || {
                    let inputs = staging.inputs(&head, serial, memory);
                    Some((recorder::record_dispatch(&inputs.dispatch)?, inputs.into()))
                };
                state.stage = Stage::AwaitsOutputs(guarded(write).flatten());
                Some(true)
            }
            Stage::AwaitsOutputs(ref written) if head.has_reached(Moment::After) => {
                if let Some((key, inputs)) = written {
                    guarded(|| recorder::record_results(&staging.results(*key, inputs, memory)));
                }
                state.stage = Stage::Idle;
                unsafe { area.change_head(Head::dismiss) };
                None
            }
            _ => Some(false),
        }
    }

    fn finish_earlier_submission(&self) {
        self.settle();
        if self.is_simultaneous && self.is_armed() {
            let began = Instant::now();
            while self.advance().is_some() && began.elapsed() < PATIENCE {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        let mut state = locked(&self.state);
        match std::mem::take(&mut state.stage) {
            Stage::Idle => return,
            Stage::AwaitsInputs(serial) => self.give_up(serial, OVERWRITTEN),
            Stage::AwaitsOutputs(_) => {}
        }
        state.is_untracked |= self.is_simultaneous;
        if let Ok(copying) = &self.copying {
            unsafe { copying.area.change_head(Head::dismiss) };
        }
    }

    fn give_up(&self, serial: Serial, problem: &str) {
        let (launch, problem) = (self.launch.clone(), Some(problem.into()));
        recorder::record_dispatch(&Dispatch { serial, launch, problem, ..Dispatch::default() });
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.settle();
    }
}
