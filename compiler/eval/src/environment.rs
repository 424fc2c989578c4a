//! A dispatch as the evaluator needs it, and the running of a snapshot over it.

use std::fmt;

use nirscope_format::{Compile, Dispatch, Grid, Resource};
use nirscope_nir::{Shader, Tables, Value};

use crate::adapters::{self, ResourceAbi, UnmarkedAtomics};
use crate::float_mode::FloatRules;
use crate::machine::{self, Conflicts};
use crate::{Error, EvalOptions, Outcome, Result, lower, unsupported};

/// As many as any driver allows.
pub const MAX_WORKGROUP: usize = 1024;

/// All that a shader's result depends on besides its code.
#[derive(Clone)]
pub struct Environment {
    pub(crate) abi: ResourceAbi,
    pub dispatch: Dispatch,
    pub(crate) workgroup: [u64; 3],
    pub(crate) groups: [u64; 3],
    pub(crate) subgroup_size: Option<usize>,
    pub(crate) float_rules: FloatRules,
    pub(crate) unmarked_atomics: UnmarkedAtomics,
    /// A later snapshot, for the functions that early ones only declare.
    pub(crate) library: Option<Shader>,
    pub(crate) descriptor_sizes: adapters::lavapipe::Sizes,
    pub(crate) local_arguments: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Invocation {
    /// Its global ID.
    pub id: [u64; 3],
    /// Counted workgroup by workgroup.
    pub(crate) index: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SystemValue {
    LocalId,
    LocalIndex,
    WorkgroupId,
    /// Without a kernel's offset.
    GlobalId,
}

impl Environment {
    /// An environment of no API, in which a buffer's handle is its index in `buffers`. A buffer
    /// with an address can also be reached by global accesses. Subgroups have 8 invocations.
    pub fn from_buffers(
        buffers: Vec<Resource>,
        workgroup_size: [u64; 3],
        workgroup_count: [u64; 3],
    ) -> Result<Self> {
        check_grid(workgroup_size, workgroup_count)?;
        let mut dispatch = Dispatch { resources: buffers, ..Dispatch::default() };
        dispatch.launch.grid = Grid { dimensions: 3, size: workgroup_count, ..Grid::default() };
        Ok(Self {
            abi: ResourceAbi::Indexed,
            dispatch,
            workgroup: workgroup_size,
            groups: workgroup_count,
            subgroup_size: Some(8),
            float_rules: FloatRules::default(),
            unmarked_atomics: UnmarkedAtomics::default(),
            library: None,
            descriptor_sizes: Default::default(),
            local_arguments: Vec::new(),
        })
    }

    /// Ballots hold only the first 32 invocations of a larger subgroup.
    pub fn with_subgroup_size(&self, size: usize) -> Self {
        Self { subgroup_size: Some(size.clamp(1, 64)), ..self.clone() }
    }

    /// The environment of a recorded dispatch. `device` is the driver's name for it. `after` gives the shader as the first run of a pass
    /// left it, or for `start` as it began.
    pub fn new(
        compile: &Compile,
        mut dispatch: Dispatch,
        device: &str,
        tables: &Tables,
        after: &dyn Fn(&str) -> Option<Shader>,
    ) -> Result<Self> {
        let grid = &mut dispatch.launch.grid;
        for axis in grid.dimensions.into()..3 {
            (grid.size[axis], grid.offset[axis], grid.local[axis]) = (1, 0, 1);
        }
        let (grid @ Grid { size, .. }, subgroup) = (*grid, adapters::subgroup_size(device));
        let start = after("start").ok_or(Error::Limit("its first NIR was not kept"))?;
        let declared = start.workgroup_size.map(u64::from);
        let local_arguments = adapters::rusticl::local_arguments(&start, tables);
        let is_kernel = matches!(compile, Compile::Program(_));
        let workgroup = match (declared, grid.local) {
            ([(1..), ..], _) => declared,
            (_, [(1..), ..]) => grid.local,
            _ => adapters::rusticl::chosen_workgroup(size, subgroup.unwrap_or(1) as u64),
        }
        .map(|size| size.max(1));
        let groups =
            std::array::from_fn(
                |axis| if is_kernel { size[axis] / workgroup[axis] } else { size[axis] },
            );
        if grid.dimensions == 0 {
            return unsupported("a dispatch whose size is not known");
        } else if is_kernel && (0..3).any(|axis| size[axis] % workgroup[axis] != 0) {
            return unsupported("workgroups of unequal sizes");
        }
        check_grid(workgroup, groups)?;
        let library = after(adapters::rusticl::LINKER);
        let descriptor_sizes = adapters::lavapipe::Sizes::new(tables, after);
        Ok(Self {
            abi: ResourceAbi::new(compile)?,
            dispatch,
            workgroup,
            groups,
            subgroup_size: subgroup,
            float_rules: adapters::get_float_rules(compile),
            unmarked_atomics: UnmarkedAtomics::find(compile),
            library,
            descriptor_sizes,
            local_arguments,
        })
    }

    pub fn run(&self, shader: &Shader, tables: &Tables, options: EvalOptions) -> Result<Outcome> {
        self.run_with_conflicts(shader, tables, options, None)
    }

    pub(crate) fn run_with_conflicts(
        &self,
        shader: &Shader,
        tables: &Tables,
        options: EvalOptions,
        conflicts: Option<&Conflicts>,
    ) -> Result<Outcome> {
        if options.deadline.is_some_and(|deadline| std::time::Instant::now() > deadline) {
            return Err(Error::TimedOut);
        }
        machine::run(self, lower::lower(self, shader, tables, &options)?, &options, conflicts)
    }

    /// The last invocation to store to a byte of a resource, and the instruction that did.
    pub fn writer(
        &self,
        shader: &Shader,
        tables: &Tables,
        options: EvalOptions,
        resource: usize,
        offset: usize,
    ) -> Option<(Invocation, Value)> {
        self.run(shader, tables, options.trapping(resource, offset)).ok()?.writer
    }

    /// Whether we know how the driver addresses resources once it has lowered them.
    pub fn has_adapter(&self) -> bool {
        self.subgroup_size.is_some()
    }

    pub fn first_invocation(&self) -> Invocation {
        self.invocation_at(0)
    }

    /// By its global ID.
    pub fn invocation(&self, id: [u64; 3]) -> Option<Invocation> {
        let first = self.first_invocation().id;
        let (mut group, mut local) = (0, 0);
        for axis in (0..3).rev() {
            let (own, size) = (id[axis].checked_sub(first[axis])?, self.workgroup[axis]);
            group = group * self.groups[axis]
                + Some(own / size).filter(|&number| number < self.groups[axis])?;
            local = local * size + own % size;
        }
        Some(Invocation { id, index: group * self.workgroup_size() as u64 + local })
    }

    /// The one with the highest ID.
    pub fn last_invocation(&self) -> Invocation {
        self.invocation_at(self.invocations().saturating_sub(1))
    }

    /// All of an invocation's workgroup.
    pub(crate) fn companions(&self, invocation: Invocation) -> impl Iterator<Item = Invocation> {
        let size = self.workgroup_size() as u64;
        (0..size).map(move |local| self.invocation_at(invocation.index / size * size + local))
    }

    pub(crate) fn invocation_at(&self, index: u64) -> Invocation {
        let global = self.system_value(SystemValue::GlobalId, index);
        Invocation {
            id: std::array::from_fn(|axis| global[axis].wrapping_add(self.global_offset()[axis])),
            index,
        }
    }

    pub(crate) fn system_value(&self, value: SystemValue, index: u64) -> [u64; 3] {
        let split = |index: u64, [x, y, _]: [u64; 3]| {
            [index % x.max(1), index / x.max(1) % y.max(1), index / x.max(1) / y.max(1)]
        };
        let size = self.workgroup_size() as u64;
        let local = || split(index % size, self.workgroup);
        let group = || {
            let group = split(index / size, self.groups);
            let base = if self.is_kernel() { [0; 3] } else { self.dispatch.launch.grid.offset };
            std::array::from_fn(|axis| group[axis].wrapping_add(base[axis]))
        };
        match value {
            SystemValue::LocalId => local(),
            SystemValue::LocalIndex => [index % size; 3],
            SystemValue::WorkgroupId => group(),
            SystemValue::GlobalId => {
                let (group, local): ([u64; 3], _) = (group(), local());
                std::array::from_fn(|axis| {
                    group[axis].wrapping_mul(self.workgroup[axis]).wrapping_add(local[axis])
                })
            }
        }
    }

    pub(crate) fn is_kernel(&self) -> bool {
        matches!(self.abi, ResourceAbi::Rusticl)
    }

    pub(crate) fn global_offset(&self) -> [u64; 3] {
        if self.is_kernel() { self.dispatch.launch.grid.offset } else { [0; 3] }
    }

    pub(crate) fn global_size(&self) -> [u64; 3] {
        std::array::from_fn(|axis| self.groups[axis].wrapping_mul(self.workgroup[axis]))
    }

    pub(crate) fn workgroup_size(&self) -> usize {
        self.workgroup.iter().product::<u64>() as usize
    }

    pub(crate) fn invocations(&self) -> u64 {
        self.groups.iter().product::<u64>() * self.workgroup_size() as u64
    }
}

fn check_grid(workgroup_size: [u64; 3], workgroup_count: [u64; 3]) -> Result<()> {
    let multiply =
        |sizes: [u64; 3]| sizes.iter().try_fold(1u64, |product, &size| product.checked_mul(size));
    match (multiply(workgroup_size), multiply(workgroup_count)) {
        (Some(size @ 1..), Some(count)) if size <= MAX_WORKGROUP as u64 && count >> 40 == 0 => {
            Ok(())
        }
        _ => Err(Error::Limit(
            "it has over 1024 invocations in a workgroup, or over 2^40 workgroups",
        )),
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "({}, {}, {})", self.id[0], self.id[1], self.id[2])
    }
}
