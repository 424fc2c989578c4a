//! The memory that a device copies one dispatch's data into, and the records that are made of it.
//!
//! It describes itself, so that another process can finish the job if this one dies. First comes a
//! [`Head`], then the [`Part`]s, the dispatch without its contents, and the copies.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::mem::offset_of;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use nirscope_format::{Blob, Dispatch, Key, Resource, Results, Serial, possible_pointers};

/// How often a dispatch may run in one submission.
pub const MAX_RUNS: usize = 32;

/// A multiple of every texel's size, and of eight.
const ALIGNMENT: u64 = 96;

#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    /// Of the whole staging area.
    pub size: u64,
    part_count: u64,
    dispatch_size: u64,
    stream: u64,
    /// Zero unless records are still to be made.
    run_count: u64,
    ordinals: [u64; MAX_RUNS],
    /// A one for each time that the device has copied the inputs or the outputs. Vulkan has no
    /// command that counts, but two copies can move a one in from `carry`.
    tally: [u8; 2 * MAX_RUNS],
    carry: [u8; 2 * MAX_RUNS],
    /// Of an indirect dispatch.
    groups: [u32; 4],
}

/// A stretch of a resource, and where its copies go.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    resource: u64,
    start: u64,
    pub size: u64,
    before: u64,
    /// Zero if the dispatch cannot write it.
    after: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Before,
    After,
}

pub struct Staging {
    /// With every resource that it may reach, and no contents.
    dispatch: Dispatch,
    pub parts: Vec<Part>,
    /// All that comes before the copies.
    description: Vec<u8>,
    pub size: u64,
}

pub struct Inputs {
    pub dispatch: Dispatch,
    /// Which of the staged resources it has.
    kept: Vec<usize>,
}

impl Head {
    /// Where the device puts an indirect dispatch's size.
    pub const GROUPS: Range<u64> = span(offset_of!(Head, groups), 12);

    /// From where to where the device copies, in turn, to count one more.
    pub const COUNTING: [(Range<u64>, u64); 2] = [
        (span(offset_of!(Head, tally), 2 * MAX_RUNS - 1), offset_of!(Head, carry) as u64 + 1),
        (span(offset_of!(Head, carry), 2 * MAX_RUNS), offset_of!(Head, tally) as u64),
    ];

    /// For a submission in which the dispatch runs as each of `serials`, which are of one stream.
    pub fn expect(&mut self, serials: &[Serial]) {
        (self.tally, self.carry[0]) = ([0; _], 1);
        for (ordinal, serial) in self.ordinals.iter_mut().zip(serials) {
            (*ordinal, self.stream) = (serial.ordinal, serial.stream);
        }
        self.run_count = serials.len() as u64;
    }

    pub fn dismiss(&mut self) {
        self.run_count = 0;
    }

    /// Whether the device has made the last run's copies.
    pub fn has_reached(&self, moment: Moment) -> bool {
        self.copies() + u64::from(moment == Moment::Before) >= 2 * self.run_count
    }

    /// The run whose inputs are there and stay there: the last, or one that has not ended.
    pub fn staged_run(&self) -> Option<Serial> {
        let begun = self.copies().div_ceil(2);
        let is_whole = self.copies() % 2 == 1 || begun == self.run_count;
        let ordinal = *self.ordinals.get((begun as usize).checked_sub(1)?)?;
        (is_whole && begun <= self.run_count).then_some(Serial { stream: self.stream, ordinal })
    }

    fn copies(&self) -> u64 {
        self.tally.iter().take_while(|&&mark| mark == 1).count() as u64
    }
}

impl Part {
    pub fn place(&self, moment: Moment) -> Option<u64> {
        Some(if moment == Moment::Before { self.before } else { self.after }).filter(|&at| at != 0)
    }
}

impl Staging {
    /// Each stretch comes with its resource's position, and with whether it can be written.
    pub fn new(
        dispatch: Dispatch,
        stretches: impl ExactSizeIterator<Item = (usize, Range<u64>, bool)>,
    ) -> nirscope_format::Result<Self> {
        let encoded = nirscope_format::encode_dispatch(&dispatch)?;
        let mut size = 0;
        let mut reserve = |bytes: u64| {
            let end = (size + bytes).next_multiple_of(ALIGNMENT);
            std::mem::replace(&mut size, end)
        };
        reserve((size_of::<Head>() + stretches.len() * size_of::<Part>() + encoded.len()) as u64);
        let parts = Vec::from_iter(stretches.map(|(resource, bytes, is_writable)| {
            let size = bytes.end - bytes.start;
            let before = reserve(size);
            let after = if is_writable { reserve(size) } else { 0 };
            Part { resource: resource as u64, start: bytes.start, size, before, after }
        }));
        let head = Head {
            size,
            part_count: parts.len() as u64,
            dispatch_size: encoded.len() as u64,
            ..Head::zeroed()
        };
        let description =
            [bytemuck::bytes_of(&head), bytemuck::cast_slice(&parts), &encoded].concat();
        Ok(Self { dispatch, parts, description, size })
    }

    /// What its memory must begin with.
    pub fn description(&self) -> &[u8] {
        &self.description
    }

    /// `None` if the application has overwritten it.
    pub(crate) fn read(head: &Head, memory: &[u8]) -> Option<Self> {
        let parts_size = (head.part_count as usize).checked_mul(size_of::<Part>())?;
        let (parts, rest) = memory.get(size_of::<Head>()..)?.split_at_checked(parts_size)?;
        let encoded = rest.get(..head.dispatch_size as usize)?;
        let dispatch = nirscope_format::decode_bare_dispatch(encoded).ok()?;
        let parts: Vec<Part> = bytemuck::pod_collect_to_vec(parts);
        let is_inside = |part: &Part| {
            let resource = dispatch.resources.get(part.resource as usize);
            resource.is_some_and(|own| part.start.saturating_add(part.size) <= own.size)
                && part.before.max(part.after).saturating_add(part.size) <= memory.len() as u64
        };
        let is_sound = parts.iter().all(is_inside);
        is_sound.then(|| Self { dispatch, parts, description: Vec::new(), size: head.size })
    }

    /// Those resources that are bound come first. The rest count if a pointer leads to them.
    pub fn inputs(&self, head: &Head, serial: Serial, memory: &[u8]) -> Inputs {
        let mut dispatch = Dispatch { serial, resources: Vec::new(), ..self.dispatch.clone() };
        let grid = &mut dispatch.launch.grid;
        if grid.dimensions == 0 {
            grid.dimensions = 3;
            grid.size = std::array::from_fn(|axis| head.groups[axis].into());
        }

        let bound = dispatch.arguments.iter().filter(|argument| argument.bound.has_resource());
        let mut kept = Vec::from_iter(BTreeSet::from_iter(bound.map(|own| own.resource)));
        self.follow_pointers(&dispatch.push_constants, &mut kept);
        while let Some(&position) = kept.get(dispatch.resources.len()) {
            let resource = &self.dispatch.resources[position];
            let contents = self.gather(position, resource, Moment::Before, memory);
            self.follow_pointers(&contents, &mut kept);
            let contents = Some(Blob::new(&*contents));
            dispatch.resources.push(Resource { contents, ..resource.clone() });
        }
        for argument in &mut dispatch.arguments {
            argument.resource = kept.iter().position(|&own| own == argument.resource).unwrap_or(0);
        }
        Inputs { dispatch, kept }
    }

    /// `key` is that of the inputs' record.
    pub fn results(&self, key: Key, inputs: &Inputs, memory: &[u8]) -> Results {
        let resources = inputs.kept.iter().zip(&inputs.dispatch.resources);
        let after = resources
            .map(|(&position, resource)| self.gather(position, resource, Moment::After, memory));
        Results::recorded(key, &inputs.dispatch, after)
    }

    fn follow_pointers(&self, bytes: &[u8], kept: &mut Vec<usize>) {
        let resources = self.dispatch.resources.iter().enumerate();
        let unseen =
            resources.filter(|(position, own)| own.address != 0 && !kept.contains(position));
        let mut unseen =
            Vec::from_iter(unseen.map(|(position, own)| {
                (position, own.address..own.address.saturating_add(own.size))
            }));
        let starts = unseen.iter().map(|(_, addresses)| addresses.start);
        let ends = unseen.iter().map(|(_, addresses)| addresses.end);
        let Some((lowest, highest)) = starts.min().zip(ends.max()) else { return };
        for (_, pointer) in possible_pointers(bytes) {
            if (lowest..highest).contains(&pointer) {
                let found = unseen.extract_if(.., |(_, addresses)| addresses.contains(&pointer));
                kept.extend(found.map(|(position, _)| position));
            }
        }
    }

    /// Lays the copies of the resource at a position over what `earlier` holds.
    fn gather<'a>(
        &self,
        position: usize,
        earlier: &'a Resource,
        moment: Moment,
        memory: &'a [u8],
    ) -> Cow<'a, [u8]> {
        let own = self.parts.iter().filter(|part| part.resource == position as u64);
        let copies = Vec::from_iter(own.filter_map(|part| {
            Some((
                part.start as usize,
                &memory[part.place(moment)? as usize..][..part.size as usize],
            ))
        }));
        match (copies.as_slice(), &earlier.contents) {
            (&[(_, whole)], _) if whole.len() as u64 == earlier.size => whole.into(),
            ([], Some(contents)) => contents.bytes().into(),
            _ => {
                let mut contents = earlier.bytes();
                for (start, copy) in copies {
                    contents[start..][..copy.len()].copy_from_slice(copy);
                }
                contents.into()
            }
        }
    }
}

const fn span(start: usize, size: usize) -> Range<u64> {
    start as u64..(start + size) as u64
}
