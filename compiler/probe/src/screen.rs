//! For a sweep, in which most compiles have nothing wrong: looks at the IR only where Mesa
//! validates it, and sends none unless it is suspect. A compile that fails is then done again, and
//! followed.

use nirscope_mesa::{Footprint, Reader, Watching};
use nirscope_nir::Verifier;
use nirscope_wire::Depth;
use rustc_hash::FxHashMap;

use crate::attach::Driver;
use crate::x86_64::OwnMemory;

/// A shader on which so many passes in a row have made progress may be in a loop that never ends.
const MAX_ROUNDS: u32 = 3000;

#[derive(Default)]
pub struct Screen {
    /// The pass under way is validated only if it reports progress.
    reports_progress: bool,
    /// The shader that was last validated, and how often a pass has made progress on it since
    /// another was.
    address: u64,
    rounds: u32,
    /// If we read it then: the place in the driver that validated it, and what its metadata
    /// claimed.
    known: Option<(u64, Vec<u64>)>,
    reader: Reader,
    footprint: Footprint,
    payoffs: FxHashMap<u64, Payoff>,
}

#[derive(PartialEq)]
pub enum Sighting {
    /// Mesa has validated it as it is.
    Known,
    Unverified,
    Verified,
    Suspect,
}

/// How often the IR was read at some place, and how many of Mesa's validations that has spared.
#[derive(Default)]
struct Payoff {
    reads: u32,
    spared: u32,
}

impl Screen {
    /// What it has learnt of the driver holds for the next compile too.
    pub fn start_over(self) -> Self {
        Self { footprint: self.footprint, payoffs: self.payoffs, ..Self::default() }
    }

    pub fn is_wary(&self) -> bool {
        self.rounds > MAX_ROUNDS
    }

    pub fn announce(&mut self) {
        self.reports_progress = false;
    }

    pub fn begin(&mut self) {
        self.reports_progress = true;
    }

    /// `place` tells this call of the validator from the driver's others.
    pub fn validate(&mut self, driver: &Driver, address: u64, place: u64) -> Sighting {
        let (nir, has_progressed) = (&driver.nir, std::mem::take(&mut self.reports_progress));
        if std::mem::replace(&mut self.address, address) != address {
            (self.rounds, self.known) = (0, None);
        }
        self.rounds += u32::from(has_progressed);
        if self.is_wary() {
            return Sighting::Suspect;
        }
        // A pass that reports progress has changed something, if only what we do not watch.
        if let Some((read_at, claims)) = self.known.as_ref().filter(|_| !has_progressed)
            && OwnMemory::still_holds(&self.footprint)
            && covers(claims, &self.reader.metadata_claims(nir, &OwnMemory))
        {
            self.payoffs.entry(*read_at).or_default().spared += 1;
            return Sighting::Known;
        }

        self.known = None;
        let payoff = self.payoffs.entry(place).or_default();
        let shader = if payoff.is_worth_watching(driver.depth) {
            payoff.reads += 1;
            let memory = Watching::new(&OwnMemory, std::mem::take(&mut self.footprint));
            let shader = self.reader.read(nir, &memory, address, true);
            self.footprint = memory.finish();
            self.known = Some((place, self.reader.metadata_claims(nir, &OwnMemory)));
            shader
        } else if driver.depth == Depth::Quick {
            return Sighting::Unverified;
        } else {
            self.reader.read(nir, &OwnMemory, address, true)
        };
        match driver.depth {
            Depth::Quick => Sighting::Unverified,
            _ if Verifier::new(&nir.tables).verify(&shader).is_empty() => Sighting::Verified,
            _ => Sighting::Suspect,
        }
    }
}

impl Payoff {
    /// Reading costs a little more than validating does. Where we read anyway, only the footprint
    /// is extra, and more is spared. The first few reads find out.
    fn is_worth_watching(&self, depth: Depth) -> bool {
        match depth {
            Depth::Quick => 4 * self.spared + 32 > 5 * self.reads,
            _ => 8 * self.spared + 16 > self.reads,
        }
    }
}

/// Whether no function claims metadata now that it did not when it was validated.
pub fn covers(validated: &[u64], claims: &[u64]) -> bool {
    validated.iter().zip(claims).all(|(then, now)| now & !then == 0)
}
