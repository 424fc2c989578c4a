//! What came of running dispatches again.

use nirscope_format::{Dispatch, Expectation};
use serde::{Deserialize, Serialize};

use crate::{Evaluation, Excerpt, ExcerptLine, Failure, Finding, Grounds, Kind, counted};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redispatched {
    pub item: String,
    pub compile: String,
    pub kernel: String,
    pub grid: String,
    pub outcome: DispatchOutcome,
    /// If it was checked.
    pub evaluation: Option<Evaluation>,
    /// In a trace: the keys of the dispatch, what the driver left, and what it should have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<[Option<String>; 3]>,
    /// For a case that is to be taken out of its input: the dispatch, and what it should leave if
    /// that is known.
    #[serde(skip)]
    pub dispatch: Option<Dispatch>,
    #[serde(skip)]
    pub truth: Vec<Expectation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DispatchOutcome {
    Identical,
    Close,
    Ran,
    Unstable,
    Skipped,
    Failed,
}

/// In one resource.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Difference {
    pub resource: String,
    pub compared: usize,
    pub differing: usize,
    /// The first few.
    pub elements: Vec<Element>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Element {
    /// `lights[3].colour[1]`.
    pub path: String,
    pub offset: usize,
    pub ty: String,
    pub expected: String,
    pub actual: String,
}

impl DispatchOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Identical => "identical",
            Self::Close => "within tolerance",
            Self::Ran => "run but not compared",
            Self::Unstable => "unstable",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
        }
    }
}

/// `3 identical, 1 skipped`.
pub(crate) fn tally<'a>(dispatches: impl IntoIterator<Item = &'a Redispatched>) -> String {
    count(dispatches.into_iter().map(|dispatch| dispatch.outcome).collect(), DispatchOutcome::name)
}

/// `3 as the first NIR gives (210 of 210 snapshots run)`; `None` if none was checked.
pub(crate) fn evaluations(dispatches: &[Redispatched]) -> Option<String> {
    let all = Vec::from_iter(dispatches.iter().filter_map(|dispatch| dispatch.evaluation));
    let [run, total, undefined, uncompared] = [
        |own: &Evaluation| own.evaluated,
        |own: &Evaluation| own.snapshots,
        |own: &Evaluation| own.undefined_bytes,
        |own: &Evaluation| own.uncompared_values,
    ]
    .map(|part| all.iter().map(part).sum::<usize>());
    let undefined = if undefined == 0 {
        String::new()
    } else {
        format!("; {} undefined, and not compared", counted(undefined, "byte"))
    };
    let uncompared = match uncompared {
        0 => String::new(),
        count => format!("; {} not compared", counted(count, "differing value")),
    };
    let standings = count(all.iter().map(|own| own.standing).collect(), crate::Standing::name);
    let caveat = if all.iter().any(|own| own.standing == crate::Standing::Agrees) {
        ". That NIR may itself be wrong"
    } else {
        ""
    };
    (!all.is_empty()).then(|| {
        format!(
            "{standings} ({run} of {} run{undefined}{uncompared}){caveat}",
            counted(total, "snapshot")
        )
    })
}

fn count<T: Copy + Ord>(mut all: Vec<T>, name: fn(T) -> &'static str) -> String {
    all.sort();
    Vec::from_iter(
        all.chunk_by(PartialEq::eq).map(|alike| format!("{} {}", alike.len(), name(alike[0]))),
    )
    .join(", ")
}

impl Redispatched {
    pub fn title(&self) -> String {
        format!("{} of {}", self.kernel, self.compile)
    }

    /// With no differences, it is a test that should have failed.
    pub fn mismatch(&self, differences: &[Difference]) -> Failure {
        let count = |own: &Difference| {
            format!(
                "{} of {} differ{} in {}",
                own.differing,
                counted(own.compared, "value"),
                if own.differing == 1 { "s" } else { "" },
                own.resource
            )
        };
        let summary = differences
            .first()
            .map_or("the test gives the values that it says it should not".into(), count);
        let line = |element: &Element| {
            let mut line =
                ExcerptLine::new(format!("{}: {} = {}", element.path, element.ty, element.actual));
            line.mark(
                Some(line.text.len() - element.actual.len()..line.text.len()),
                format!("expected {}", element.expected),
                true,
            );
            line
        };
        let finding = |own: &Difference, element: &Element| Finding {
            rule: "value".into(),
            message: count(own),
            instruction: own.resource.clone(),
            values: vec![element.path.clone(), element.ty.clone()],
            expected: element.expected.clone(),
            actual: element.actual.clone(),
            ..Finding::default()
        };
        Failure {
            item: Some(self.item.clone()),
            subject: Some(self.title()),
            place: Some(format!("grid {}", self.grid)),
            findings: differences
                .iter()
                .flat_map(|own| own.elements.iter().map(|element| finding(own, element)))
                .collect(),
            excerpts: differences
                .iter()
                .map(|own| Excerpt {
                    title: Some(own.resource.clone()),
                    lines: own.elements.iter().map(line).collect(),
                })
                .collect(),
            ..Failure::unexplained(Kind::Mismatch, summary, Grounds::UnexplainedMismatch)
        }
    }
}

impl Failure {
    /// For a driver that stopped while it was running a shader, not compiling one.
    pub fn move_to_dispatch(&mut self, dispatch: &Redispatched) {
        self.item = Some(dispatch.item.clone());
        self.subject = Some(dispatch.title());
        self.place = Some(format!("grid {}", dispatch.grid));
        if self.kind != Kind::SpirvInvalid {
            self.set_blame(Grounds::StopInShaderCode);
        }
    }

    /// One that no evidence from inside the driver comes with.
    pub fn unexplained(kind: Kind, summary: String, grounds: Grounds) -> Self {
        let (blame, blame_reason) = crate::blame::describe(grounds);
        Self {
            item: None,
            input: None,
            size: None,
            kind,
            blame,
            stage: None,
            signature: kind.name().into(),
            summary,
            blame_reason,
            subject: None,
            place: None,
            findings: Vec::new(),
            frames: Vec::new(),
            confirmed: None,
            symptom: None,
            producer: None,
            spirv: None,
            excerpts: Vec::new(),
            notes: Vec::new(),
            messages: String::new(),
            focus: Default::default(),
            scene: None,
        }
    }
}
