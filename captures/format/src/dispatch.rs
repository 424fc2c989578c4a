//! A dispatch that stands alone: what it runs, all that it reads, and what it should leave.

use std::fmt;

use crate::{Blob, Key, Scalar, Structure};

/// The most that one dispatch's resources may hold together.
pub const MAX_DISPATCH_SIZE: u64 = 1 << 30;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Launch {
    pub compile: Key,
    pub kernel: String,
    pub grid: Grid,
}

/// Of workgroups in Vulkan, and of work-items in OpenCL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grid {
    /// Zero for an indirect dispatch whose size is not known.
    pub dimensions: u8,
    pub size: [u64; 3],
    pub offset: [u64; 3],
    /// Zero leaves it to the driver.
    pub local: [u64; 3],
}

/// Each process is a stream, and counts its own dispatches from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Serial {
    pub stream: u64,
    pub ordinal: u64,
}

/// Dispatches in the order of their submission.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launches {
    pub first: Serial,
    pub launches: Vec<Launch>,
    /// A position in `launches`, and how often in a row.
    pub runs: Vec<[u32; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dispatch {
    pub serial: Serial,
    pub launch: Launch,
    /// Why its data is not here, if it is not.
    pub problem: Option<String>,
    /// In a script: the dispatch that leaves the same resources as this one finds them.
    pub previous: Option<Key>,
    pub resources: Vec<Resource>,
    pub arguments: Vec<Argument>,
    pub push_constants: Vec<u8>,
}

/// Memory that no other resource of the dispatch overlaps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    pub size: u64,
    /// `None` for zeros. An image's levels are tightly packed, in order.
    pub contents: Option<Blob>,
    /// What pointers to it held, or zero.
    pub address: u64,
    pub image: Option<Image>,
}

/// In the API's own numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Image {
    pub kind: u32,
    /// A `VkFormat`, or a `cl_channel_order`.
    pub format: u32,
    pub channel_type: u32,
    pub extent: [u32; 3],
    pub layers: u32,
    pub levels: u32,
    pub samples: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct View {
    pub kind: u32,
    pub format: u32,
    pub swizzle: [u32; 4],
    /// The first, and how many.
    pub levels: [u32; 2],
    pub layers: [u32; 2],
}

/// A descriptor, or a kernel's argument.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Argument {
    pub set: u32,
    /// Or the argument's position.
    pub binding: u32,
    pub element: u32,
    pub descriptor_type: u32,
    /// A `VkSamplerCreateInfo` and its chain, or OpenCL's properties by name.
    pub sampler: Vec<Structure>,
    pub bound: Bound,
    /// The part of a resource that is bound.
    pub resource: usize,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Bound {
    /// A sampler alone, a null descriptor or pointer, or local memory of the argument's size.
    #[default]
    Nothing,
    Buffer,
    /// Shared virtual memory.
    Pointer,
    /// With their format.
    Texels(u32),
    Image(View),
    Value(Vec<u8>),
}

/// What a dispatch should leave in its resources.
#[derive(Clone, Debug, PartialEq)]
pub struct Results {
    pub dispatch: Key,
    pub source: Source,
    pub expected: Vec<Expectation>,
}

/// A dispatch as one driver ran it. Its results list only what it changed.
pub struct Performance {
    /// With the contents that it found, even in a script.
    pub dispatch: Dispatch,
    /// `None` if the driver stopped.
    pub left: Option<Results>,
    /// What it should have left, if that is something else.
    pub expected: Option<Results>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A driver left them. Every resource that is not listed is as it was.
    Recording,
    /// Only what is listed is claimed.
    Test,
    /// The test says that something listed will not hold.
    FailingTest,
    /// A driver that did not agree with itself.
    Unstable,
    /// The inputs are made up, and nothing is claimed.
    Seeds,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expectation {
    pub resource: usize,
    pub offset: u64,
    pub bytes: Blob,
    /// `None` leaves the type to the shader, and the tolerance to the user.
    pub terms: Option<Terms>,
}

/// How a test wants its values compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub scalar: Scalar,
    /// Of each `stride` scalars, only the first `lanes` count.
    pub lanes: u8,
    pub stride: u8,
    pub absolute: f64,
    pub relative: f64,
    /// As piglit has them: an infinity that is expected then rules out only NaN, and a NaN
    /// nothing.
    pub ulps: Option<f64>,
}

/// What a test asks of a device before it will run.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Need {
    /// An extension, or a Vulkan feature.
    Named(String),
    Images,
    /// At least this version, times ten.
    OpenClC(u32),
    /// A regular expression for the device's name.
    Device(String),
    /// The device must lack this extension.
    Without(String),
    /// At least this version of OpenGL or of GLSL, times 100.
    OpenGl(u32),
    Glsl(u32),
    /// One that we cannot test for. It is taken to be unmet if the driver refuses the compile.
    Other(String),
}

impl Bound {
    pub fn has_resource(&self) -> bool {
        !matches!(self, Bound::Nothing | Bound::Value(_))
    }
}

impl Resource {
    pub fn holding(bytes: Vec<u8>) -> Self {
        Self { size: bytes.len() as u64, contents: Some(Blob::new(bytes)), ..Self::default() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.contents
            .as_ref()
            .map_or_else(|| vec![0; self.size as usize], |contents| contents.bytes().into())
    }
}

impl Dispatch {
    /// Whether the shader reaches some resource through a pointer.
    pub fn has_addresses(&self) -> bool {
        self.resources.iter().any(|resource| resource.address != 0)
    }

    /// What makes it unsafe to hand to a driver. A capture may say anything.
    pub(crate) fn flaw(&self) -> Option<&'static str> {
        let total =
            self.resources.iter().fold(0u64, |total, resource| total.saturating_add(resource.size));
        let is_whole = |resource: &Resource| {
            resource.contents.as_ref().is_none_or(|own| own.bytes().len() as u64 == resource.size)
        };
        let is_within = |argument: &Argument| {
            self.resources.get(argument.resource).is_some_and(|resource| {
                argument.offset.saturating_add(argument.size) <= resource.size
                    && resource.image.is_some() == matches!(argument.bound, Bound::Image(_))
            })
        };
        match () {
            () if total > MAX_DISPATCH_SIZE => {
                Some("a dispatch's resources are over the limit of 1 GiB")
            }
            () if !self.resources.iter().all(is_whole) => {
                Some("a resource's contents are not of its size")
            }
            () if !self
                .arguments
                .iter()
                .filter(|argument| argument.bound.has_resource())
                .all(is_within) =>
            {
                Some("an argument lies outside its resource")
            }
            () => None,
        }
    }
}

impl Results {
    /// Only the stretches in which `after` differs from the dispatch's resources.
    pub fn changes(dispatch: &Dispatch, after: &[Vec<u8>]) -> Self {
        const GRAIN: usize = 4096;
        let mut expected = Vec::new();
        for (resource, (before, after)) in dispatch.resources.iter().zip(after).enumerate() {
            let original = |offset: usize| {
                before
                    .contents
                    .as_ref()
                    .and_then(|own| own.bytes().get(offset..))
                    .unwrap_or(&[0; GRAIN])
            };
            let offsets = (0..)
                .step_by(GRAIN)
                .zip(after.chunks(GRAIN))
                .filter(|(offset, bytes)| !original(*offset).starts_with(bytes));
            for run in
                Vec::from_iter(offsets.map(|(offset, _)| offset)).chunk_by(|a, b| a + GRAIN == *b)
            {
                let bytes = Blob::new(&after[run[0]..after.len().min(run[0] + GRAIN * run.len())]);
                expected.push(Expectation { resource, offset: run[0] as u64, bytes, terms: None });
            }
        }
        Self { dispatch: Key::default(), source: Source::Recording, expected }
    }

    /// Of a run that left `after` in the resources.
    pub fn recorded(
        key: Key,
        dispatch: &Dispatch,
        after: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        let mut expected = Vec::new();
        for (resource, (before, after)) in dispatch.resources.iter().zip(after).enumerate() {
            if before.contents.as_ref().is_none_or(|before| before.bytes() != after.as_ref()) {
                let bytes = Blob::new(after.as_ref());
                expected.push(Expectation { resource, offset: 0, bytes, terms: None });
            }
        }
        Self { dispatch: key, source: Source::Recording, expected }
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let axes = |values: [u64; 3]| {
            Vec::from_iter(values.iter().take(self.dimensions.into()).map(u64::to_string)).join("x")
        };
        f.write_str(&if self.dimensions == 0 { "indirect".into() } else { axes(self.size) })?;
        let details = [("in groups of", self.local), ("from", self.offset)]
            .into_iter()
            .filter(|(_, values)| *values != [0; 3]);
        { details }.try_for_each(|(label, values)| write!(f, " {label} {}", axes(values)))
    }
}

/// Where in some bytes a pointer could stand, and what it would hold.
pub fn possible_pointers(bytes: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    (0..bytes.len())
        .step_by(4)
        .filter_map(|at| Some((at, u64::from_le_bytes(*bytes[at..].first_chunk()?))))
}
