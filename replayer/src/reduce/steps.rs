//! The ways in which a case can be made smaller.

use std::ops::Range;

use nirscope_format::{Blob, Bound, Compile, Dispatch, Resource};
use nirscope_interop::Case;
use nirscope_spirv::{Module, Shrinker, Shrinking};

/// What a buffer is cut down to, if that will do.
const SIZES: [u64; 7] = [16, 64, 256, 1 << 10, 1 << 12, 1 << 16, 1 << 20];
/// How many workgroups are left on an axis.
const GROUPS: [u64; 5] = [1, 2, 8, 64, 1024];

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    NoDispatch,
    /// From OpenCL C to the SPIR-V that the driver made of it.
    Translated,
    Grid,
    /// Of the module at this position.
    Code(usize, Shrinking),
    Lines,
    Unbind,
    Truncate,
    Zero,
}

/// Where the search stands: the next candidate is `width` of a step's changes, from `start` on.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    step: usize,
    width: Option<usize>,
    start: usize,
}

/// A case, ready to be made smaller.
pub struct Reducible {
    pub case: Case,
    generated: Option<Blob>,
    /// One for each module.
    shrinkers: Vec<Option<Shrinker>>,
}

/// Less is smaller.
pub fn measure(case: &Case) -> impl Ord + use<> {
    let data = case.dispatch.as_ref().map(|dispatch| {
        let filled =
            dispatch.resources.iter().filter(|resource| resource.contents.is_some()).count();
        (
            dispatch.launch.grid.size,
            dispatch.arguments.len(),
            dispatch.resources.iter().map(|resource| resource.size).sum::<u64>(),
            filled,
        )
    });
    let source: usize =
        case.compile.clone().sources_mut().iter().map(|source| source.bytes().len() + 1).sum();
    (
        source,
        case.compile.modules().into_iter().map(|(module, _)| instructions(module)).sum::<usize>(),
        case.compile.size(),
        data,
    )
}

pub fn instructions(module: &Blob) -> usize {
    Module::new(&nirscope_spirv::words(module.bytes())).instructions.len()
}

fn lines(source: &Blob) -> impl Iterator<Item = &[u8]> {
    source.bytes().split_inclusive(|&byte| byte == b'\n')
}

impl Cursor {
    /// Just after a candidate was taken. The changes that it made are gone from the list, so the
    /// next ones stand in their place.
    pub fn after_success(self) -> Self {
        Self { start: self.start - self.width.unwrap_or(0), ..self }
    }
}

impl Reducible {
    pub fn new(case: Case, generated: Option<Blob>) -> Self {
        let kernel = case.dispatch.as_ref().map(|dispatch| dispatch.launch.kernel.as_str());
        let shrinker = |(module, name): (&Blob, Option<&str>)| {
            Shrinker::new(&nirscope_spirv::words(module.bytes()), name.or(kernel))
        };
        Self {
            shrinkers: case.compile.modules().into_iter().map(shrinker).collect(),
            case,
            generated,
        }
    }

    /// `None` at the end of a round. `tidies` is whether dead code may be dropped along the way.
    pub fn next(&self, cursor: &mut Cursor, tidies: bool) -> Option<(Step, Case)> {
        let code = Shrinking::ALL.iter().flat_map(|&kind| {
            (0..self.shrinkers.len()).map(move |module| Step::Code(module, kind))
        });
        let steps = Vec::from_iter(
            [Step::NoDispatch, Step::Translated, Step::Grid].into_iter().chain(code).chain([
                Step::Lines,
                Step::Unbind,
                Step::Truncate,
                Step::Zero,
            ]),
        );
        loop {
            let step = *steps.get(cursor.step)?;
            let count = self.count(step);
            let width =
                *cursor.width.get_or_insert(if matches!(step, Step::Grid | Step::Truncate) {
                    1
                } else {
                    count.max(1)
                });
            if cursor.start >= count {
                *cursor = if width > 1 && count > 0 {
                    Cursor { width: Some(width.min(count).div_ceil(2)), start: 0, ..*cursor }
                } else {
                    Cursor { step: cursor.step + 1, ..Cursor::default() }
                };
                continue;
            }
            cursor.start += width;
            if let Some(case) =
                self.apply(step, cursor.start - width..cursor.start.min(count), tidies)
            {
                return Some((step, case));
            }
        }
    }

    pub fn has_dead_code(&self) -> bool {
        let mut tidied = (0..self.shrinkers.len())
            .filter_map(|module| self.apply(Step::Code(module, Shrinking::Tidy), 0..1, true));
        tidied.any(|tidy| measure(&tidy) < measure(&self.case))
    }

    fn count(&self, step: Step) -> usize {
        let resources = self.case.dispatch.as_ref().map_or(0, |dispatch| dispatch.resources.len());
        match step {
            Step::NoDispatch | Step::Translated | Step::Unbind => 1,
            Step::Grid => 3 * GROUPS.len(),
            Step::Code(module, kind) => {
                self.shrinkers[module].as_ref().map_or(0, |shrinker| shrinker.count(kind))
            }
            Step::Lines => self
                .case
                .compile
                .clone()
                .sources_mut()
                .iter()
                .map(|source| lines(source).count())
                .sum(),
            Step::Truncate => resources * SIZES.len(),
            Step::Zero => resources,
        }
    }

    fn apply(&self, step: Step, chosen: Range<usize>, tidies: bool) -> Option<Case> {
        let mut case = Case { expected: Vec::new(), ..self.case.clone() };
        match step {
            Step::NoDispatch => _ = case.dispatch.take()?,
            Step::Translated => {
                case = case
                    .with_module(0, self.generated.clone().filter(|_| self.shrinkers.is_empty())?)
            }
            Step::Code(module, kind) => {
                case = case.with_module(
                    module,
                    Blob::new(bytemuck::cast_slice(
                        &self.shrinkers[module].as_ref()?.apply(kind, chosen, tidies),
                    )),
                )
            }
            Step::Lines => {
                let mut positions = 0..;
                for source in case.compile.sources_mut() {
                    let kept = lines(source)
                        .zip(&mut positions)
                        .filter(|(_, position)| !chosen.contains(position));
                    *source = Blob::new(Vec::from_iter(kept.flat_map(|(line, _)| line).copied()));
                }
            }
            Step::Grid => {
                let grid = &mut case.dispatch.as_mut()?.launch.grid;
                let axis = chosen.start / GROUPS.len();
                grid.size[axis] = grid.size[axis].min(
                    GROUPS[chosen.start % GROUPS.len()].saturating_mul(grid.local[axis].max(1)),
                );
            }
            Step::Unbind => unbind(&self.case.compile, case.dispatch.as_mut()?)?,
            Step::Truncate => truncate(
                case.dispatch.as_mut()?,
                chosen.start / SIZES.len(),
                SIZES[chosen.start % SIZES.len()],
            )?,
            Step::Zero => case.dispatch.as_mut()?.resources[chosen]
                .iter_mut()
                .for_each(|resource| resource.contents = None),
        }
        Some(case)
    }
}

/// Drops the descriptors that a Vulkan shader no longer uses, and the resources that only they had.
fn unbind(compile: &Compile, dispatch: &mut Dispatch) -> Option<()> {
    let (module, name) = *compile.modules().first()?;
    let words = nirscope_spirv::words(module.bytes());
    let module = Module::new(&words);
    let descriptors = module
        .descriptors(module.entry_points().iter().find(|own| Some(own.name.as_str()) == name)?);
    dispatch.arguments.retain(|argument| {
        descriptors
            .iter()
            .any(|own| own.used && (own.set, own.binding) == (argument.set, argument.binding))
    });
    for position in (0..dispatch.resources.len()).rev() {
        let is_bound = dispatch
            .arguments
            .iter()
            .any(|argument| argument.bound.has_resource() && argument.resource == position);
        if !is_bound && (dispatch.resources[position].address == 0 || !module.uses_addresses()) {
            dispatch.resources.remove(position);
            for argument in
                dispatch.arguments.iter_mut().filter(|argument| argument.resource > position)
            {
                argument.resource -= 1;
            }
        }
    }
    Some(())
}

fn truncate(dispatch: &mut Dispatch, position: usize, size: u64) -> Option<()> {
    let resource = Some(&mut dispatch.resources[position])
        .filter(|resource| resource.image.is_none() && resource.size > size)?;
    let contents =
        resource.contents.as_ref().map(|contents| Blob::new(&contents.bytes()[..size as usize]));
    *resource = Resource { size, contents, ..*resource };
    for argument in dispatch
        .arguments
        .iter_mut()
        .filter(|argument| argument.bound.has_resource() && argument.resource == position)
    {
        argument.size = argument.size.min(
            size.checked_sub(argument.offset)
                .filter(|&rest| rest > 0 && !matches!(argument.bound, Bound::Texels(_)))?,
        );
    }
    Some(())
}
