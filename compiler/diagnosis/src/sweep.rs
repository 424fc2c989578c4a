//! Reports of many compiles: failures in groups, shards put together, and two drivers side by side.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{DriverSummary, Failure, Report, counted};

/// The failures that have one signature.
#[derive(Serialize)]
pub struct Group<'a> {
    pub signature: &'a str,
    /// The smallest first.
    pub items: Vec<&'a str>,
    #[serde(skip)]
    pub example: &'a Failure,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    /// Counted from one.
    pub index: usize,
    pub count: usize,
    /// How many compiles all the shards have together.
    pub total: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Comparison {
    pub driver: DriverSummary,
    /// Items that the other driver accepts.
    pub newly_failing: Vec<String>,
    /// Items that fail only on the other.
    pub fixed: Vec<String>,
    pub partings: Vec<Parting>,
    /// How many compiles showed their NIR on both.
    pub compared: usize,
    pub recodings: Vec<Recoding>,
}

/// A compile whose machine code is not what the other driver makes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recoding {
    pub item: String,
    /// Those that differ: the other driver's value, and this one's.
    pub statistics: std::collections::BTreeMap<String, [f64; 2]>,
    /// Its first lines, in the unified format.
    pub diff: String,
}

/// Where a compile's IR first differs between two drivers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parting {
    pub item: String,
    pub shader: String,
    /// The pass that each runs next from the last IR that they have in common. `None` if it runs
    /// no more.
    pub pass: Option<String>,
    pub other_pass: Option<String>,
}

impl Report {
    /// In the order of their first failures. Wrong results of different kernels have nothing in
    /// common but their kind.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let (mut positions, mut groups) = (FxHashMap::default(), Vec::<Vec<&Failure>>::new());
        for (position, failure) in self.failures.iter().enumerate() {
            let is_second = position > 0 && self.failures[position - 1].item == failure.item;
            let stands_alone = failure.size.is_none() || failure.item.is_none() || is_second;
            let group = *positions
                .entry((failure.likeness(), stands_alone.then_some(position)))
                .or_insert(groups.len());
            groups.resize(groups.len().max(group + 1), Vec::new());
            groups[group].push(failure);
        }
        let group = |mut own: Vec<_>| {
            own.sort_by_key(|failure: &&Failure| failure.size);
            let example: &Failure = own[0];
            Group {
                signature: &example.signature,
                items: own.iter().filter_map(|failure| failure.item.as_deref()).collect(),
                example,
            }
        };
        groups.into_iter().map(group).collect()
    }

    /// The error says why they are not shards of one sweep.
    pub fn merge(mut shards: Vec<Report>) -> Result<Report, String> {
        shards.sort_by_key(|own| own.shard.as_ref().map(|shard| shard.index));
        let all = shards
            .iter()
            .map(|own| own.shard.clone())
            .collect::<Option<Vec<_>>>()
            .ok_or("each report must come from `replay --shard`")?;
        let &Shard { count, total, .. } = all.first().ok_or("there is no report")?;
        if all.iter().any(|own| (own.count, own.total) != (count, total)) {
            return Err("the shards are of different sweeps".into());
        }
        if let Some([twice, _]) = all.array_windows().find(|[one, next]| one.index == next.index) {
            return Err(format!("shard {} is given twice", twice.index));
        }
        let mut whole = Report::default();
        whole.incomplete.extend(
            (all.len() < count)
                .then(|| format!("{} of {count} missing", counted(count - all.len(), "shard"))),
        );
        for own in shards {
            let named = |driver: &DriverSummary| format!("{} {}", driver.name, driver.version);
            match (whole.driver.name.is_empty(), own.driver.name.is_empty()) {
                (true, _) => whole.driver = own.driver,
                (false, true) => {}
                _ if named(&whole.driver) != named(&own.driver) => {
                    return Err(format!(
                        "the shards ran on both {} and {}",
                        named(&whole.driver),
                        named(&own.driver)
                    ));
                }
                _ => whole.driver.level = whole.driver.level.min(own.driver.level),
            }
            (whole.compiles, whole.compiled) = (
                whole.compiles.saturating_add(own.compiles),
                whole.compiled.saturating_add(own.compiled),
            );
            (whole.dispatches, whole.snapshots) = (
                whole.dispatches.saturating_add(own.dispatches),
                whole.snapshots.saturating_add(own.snapshots),
            );
            whole.redispatched.extend(own.redispatched);
            whole.skipped.extend(own.skipped);
            whole.unchecked.extend(own.unchecked);
            whole.failures.extend(own.failures);
            for (all, more) in
                [(&mut whole.incomplete, own.incomplete), (&mut whole.notes, own.notes)]
            {
                all.extend(Vec::from_iter(more.into_iter().filter(|line| !all.contains(line))));
            }
            if let Some(more) = own.against {
                let all = whole.against.get_or_insert_default();
                (all.driver, all.compared) =
                    (more.driver, all.compared.saturating_add(more.compared));
                all.newly_failing.extend(more.newly_failing);
                all.fixed.extend(more.fixed);
                all.partings.extend(more.partings);
                all.recodings.extend(more.recodings);
            }
        }
        whole.failures.sort_by_key(|own| {
            (!own.stopped_driver(), own.item.as_ref().map(|item| (item.len(), item.clone())))
        });
        Ok(whole)
    }
}

impl Parting {
    pub(crate) fn describe(&self) -> String {
        match (self.pass.as_deref(), self.other_pass.as_deref()) {
            (Some("start"), _) | (_, Some("start")) => "from the start".into(),
            (own, other) if own == other => format!("in {}", own.unwrap_or_default()),
            (own, other) => format!(
                "where this driver changes it in {} and the other in {}",
                own.unwrap_or("no more passes"),
                other.unwrap_or("no more passes")
            ),
        }
    }
}
