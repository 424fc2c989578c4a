//! Which commit to try next.

use serde::{Deserialize, Serialize};

/// How likely the culprit is to be among the commits of each suspicion, from the least.
const SHARES: [f64; 4] = [0.0, 0.1, 0.15, 0.75];
/// Hunches may cost this many builds more than halving would.
const SPARE_BUILDS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    /// It changes none of the driver's build inputs.
    None,
    Some,
    TouchesStack,
    TouchesPass,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Good,
    Bad,
    Skip,
}

#[derive(Debug, PartialEq)]
pub enum Choice {
    Try(usize),
    /// It fails, and none of its parents does.
    Found(usize),
    /// Commits that cannot be tried hide which of these it is.
    Among(Vec<usize>),
}

/// Parents come before their children, and the last commit is known to be bad.
pub fn choose(
    parents: &[&[usize]],
    suspicions: &[Suspicion],
    verdicts: &[Option<Verdict>],
) -> Choice {
    let count = parents.len();
    let ancestry = |start: usize| {
        let mut is_ancestor = vec![false; count];
        is_ancestor[start] = true;
        for commit in (0..=start).rev() {
            if is_ancestor[commit] {
                parents[commit].iter().for_each(|&parent| is_ancestor[parent] = true);
            }
        }
        is_ancestor
    };
    let bad =
        verdicts.iter().position(|&verdict| verdict == Some(Verdict::Bad)).unwrap_or(count - 1);
    let mut is_open = ancestry(bad);
    for good in (0..count).filter(|&commit| verdicts[commit] == Some(Verdict::Good)) {
        for (is_open, is_cleared) in is_open.iter_mut().zip(ancestry(good)) {
            *is_open &= !is_cleared;
        }
    }
    let open = Vec::from_iter((0..count).filter(|&commit| is_open[commit]));
    if open.len() < 2 {
        return Choice::Found(bad);
    }

    // If none that is left changes a build input, then we were wrong about what those are.
    let is_misled = open.iter().all(|&commit| suspicions[commit] == Suspicion::None);
    let suspicion = |commit: usize| if is_misled { Suspicion::Some } else { suspicions[commit] };
    let peers: [usize; 4] = std::array::from_fn(|level| {
        (0..count).filter(|&commit| suspicion(commit) as usize == level).count()
    });
    let weigh = |commits: &mut dyn Iterator<Item = usize>| {
        let levels = commits.map(|commit| suspicion(commit) as usize).filter(|&level| level > 0);
        levels.fold((0usize, 0.0), |(size, weight), level| {
            (size + 1, weight + SHARES[level] / peers[level] as f64)
        })
    };
    let (size, weight) = weigh(&mut open.iter().copied());
    // One build is kept back for the proof, if that may fall on a commit that we would not
    // otherwise try.
    let spent = verdicts
        .iter()
        .filter(|verdict| matches!(verdict, Some(Verdict::Good | Verdict::Bad)))
        .count() as u32
        + u32::from(peers[0] > 0);
    let most = 1usize << (count.ilog2() + SPARE_BUILDS).saturating_sub(spent + 1);

    let likeliest = open.iter().copied().max_by_key(|&commit| suspicion(commit)).unwrap_or(bad);
    let merit = |commit: usize| {
        let is_ancestor = ancestry(commit);
        let (own_size, own_weight) =
            weigh(&mut open.iter().copied().filter(|&other| is_ancestor[other]));
        let balance = (own_weight.min(weight - own_weight) * 1e9).round() as i64;
        // Of those that tell as much, the ones that the proof will need.
        let is_proof = parents[bad].contains(&commit) && (size > 1 || likeliest == bad)
            || commit == likeliest
            || parents[likeliest].contains(&commit) && size > 1;
        let larger = own_size.max(size - own_size);
        (
            std::cmp::Reverse(if size > 1 { larger.max(most) } else { 0 }),
            balance,
            is_proof,
            suspicion(commit) > Suspicion::None,
            commit,
        )
    };
    let untried =
        open.iter().copied().filter(|&commit| commit != bad && verdicts[commit].is_none());
    untried.max_by_key(|&commit| merit(commit)).map_or(Choice::Among(open.clone()), Choice::Try)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many commits of a straight history are built to find the culprit.
    fn builds(suspicions: &[Suspicion], culprit: usize, broken: &[usize]) -> (Choice, usize) {
        let parents = Vec::from_iter(
            (0..suspicions.len()).map(|commit| Vec::from_iter(commit.checked_sub(1))),
        );
        let parents = Vec::from_iter(parents.iter().map(Vec::as_slice));
        let mut verdicts = vec![None; suspicions.len()];
        loop {
            match choose(&parents, suspicions, &verdicts) {
                Choice::Try(commit) if broken.contains(&commit) => {
                    verdicts[commit] = Some(Verdict::Skip)
                }
                Choice::Try(commit) => {
                    verdicts[commit] =
                        Some(if commit < culprit { Verdict::Good } else { Verdict::Bad })
                }
                end => {
                    assert!(
                        end != Choice::Found(culprit)
                            || culprit == 0
                            || verdicts[culprit - 1] == Some(Verdict::Good)
                    );
                    return (end, verdicts.iter().flatten().count());
                }
            }
        }
    }

    /// Every third commit is outside the driver.
    fn history(length: usize, touching_the_pass: &[usize]) -> Vec<Suspicion> {
        let suspicion = |commit: usize| match commit {
            _ if touching_the_pass.contains(&commit) => Suspicion::TouchesPass,
            _ if commit % 3 == 1 => Suspicion::None,
            _ if commit % 17 == 5 => Suspicion::TouchesStack,
            _ => Suspicion::Some,
        };
        (0..length).map(suspicion).collect()
    }

    #[test]
    fn a_right_hunch_halves_the_builds() {
        for (length, decoys) in [(64, 0), (64, 1), (256, 2), (1024, 4)] {
            let each = (0..length).step_by(length / 64).map(|culprit| {
                let suspects = Vec::from_iter(
                    (0..=decoys).map(|decoy| (culprit + decoy * length / 5 + decoy) % length),
                );
                let (end, builds) = builds(&history(length, &suspects), culprit, &[]);
                assert_eq!(end, Choice::Found(culprit));
                builds
            });
            let mean = each.sum::<usize>() as f64 / 64.0;
            assert!(
                mean <= f64::from(length.ilog2()) / 2.0,
                "{mean} builds for {length} commits and {decoys} decoys"
            );
        }
    }

    #[test]
    fn a_wrong_hunch_costs_two_builds_at_most() {
        for length in [2, 7, 64, 100, 127] {
            let suspicions = history(length, &[length / 9, length / 2, length - 2]);
            for culprit in (0..length).filter(|&commit| suspicions[commit] != Suspicion::None) {
                let (end, builds) = builds(&suspicions, culprit, &[]);
                assert!(
                    end == Choice::Found(culprit) && builds as u32 <= length.ilog2() + 2,
                    "{builds} builds for {culprit} of {length}"
                );
            }
        }
    }

    #[test]
    fn a_culprit_that_seems_to_change_no_input_is_found_all_the_same() {
        for culprit in (1..64).step_by(3) {
            assert_eq!(builds(&history(64, &[30]), culprit, &[]).0, Choice::Found(culprit));
        }
    }

    #[test]
    fn nothing_is_claimed_across_commits_that_do_not_build() {
        assert_eq!(builds(&history(64, &[]), 21, &[5, 32, 40]).0, Choice::Found(21));
        assert_eq!(builds(&history(64, &[21]), 21, &[19, 20]).0, Choice::Among(vec![19, 20, 21]));
    }
}
