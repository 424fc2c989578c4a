//! What a value depends on besides its defined inputs, as a set of flags.

use crate::bounds::Bounds;

/// Empty for a value that every conforming implementation computes identically.
pub type Taint = u8;

/// The value is uninitialized, and has only been copied.
pub const UNSET: Taint = 1;
/// The value was computed from an uninitialized one.
pub const COMPUTED: Taint = 1 << 1;
/// The API allows the operation and defines no result, as for a division by zero.
pub const UNSPECIFIED: Taint = 1 << 2;
/// [`Bounds`] are stored beside the value.
pub const BOUNDED: Taint = 1 << 3;
/// The value depends on an undecided comparison, an overflow or a NaN.
pub const INDETERMINATE: Taint = 1 << 4;
/// The value depends on the order in which invocations run.
pub const ORDER: Taint = 1 << 5;
/// The value's bounds hold for typical hardware, and the API does not guarantee them.
pub const ESTIMATED: Taint = 1 << 6;
/// The value depends on an input. Only [`crate::options::Analysis::InputDependence`] sets this.
pub const INPUT: Taint = 1 << 7;

pub const UNINITIALIZED: Taint = UNSET | COMPUTED;
pub const UNDEFINED: Taint = UNINITIALIZED | UNSPECIFIED;
/// Without [`BOUNDED`], a value with one of these flags may have any bits.
pub const UNBOUNDED: Taint = INDETERMINATE | ORDER;
/// A conforming implementation may compute other bits than the evaluator did.
pub const UNCERTAIN: Taint = BOUNDED | UNBOUNDED;

/// A scalar of one invocation.
#[derive(Clone, Debug)]
pub struct Datum {
    /// The result of one conforming execution.
    pub bits: u64,
    pub taint: Taint,
    /// Present exactly if `taint` has [`BOUNDED`].
    pub bounds: Option<Bounds>,
}

/// The taint of a result that is computed from an operand with `taint`.
#[inline(always)]
pub fn derive_taint(taint: Taint) -> Taint {
    taint | if taint & UNSET == 0 { 0 } else { COMPUTED }
}

/// The taint of a result whose bounds cannot be computed from those of its operand.
#[inline(always)]
pub fn drop_bounds(taint: Taint) -> Taint {
    match taint & UNCERTAIN {
        BOUNDED => taint & !BOUNDED | INDETERMINATE,
        _ => taint & !BOUNDED,
    }
}

/// The taint of a value that was chosen by an address or a condition with the taint `selector`.
#[inline(always)]
pub fn add_selector(taint: Taint, selector: Taint) -> Taint {
    // Another input may select a value that is initialized.
    let taint = if selector & INPUT == 0 { taint } else { taint & !UNINITIALIZED };
    let taint = if selector & UNCERTAIN == 0 { taint } else { taint & !BOUNDED };
    taint | drop_bounds(derive_taint(selector))
}

impl Datum {
    #[inline(always)]
    pub fn unbounded(bits: u64, taint: Taint) -> Self {
        Self { bits, taint: drop_bounds(taint), bounds: None }
    }

    #[inline]
    pub fn new(bits: u64, taint: Taint, bounds: Bounds) -> Self {
        match bounds {
            Bounds::Exact(only) if only == bits => Self::unbounded(bits, taint & !UNCERTAIN),
            Bounds::Any => Self::unbounded(bits, taint | BOUNDED),
            bounds => Self { bits, taint: taint | BOUNDED, bounds: Some(bounds) },
        }
    }

    #[inline]
    pub fn get_bounds(&self) -> Bounds {
        match &self.bounds {
            Some(bounds) => bounds.clone(),
            None if self.taint & UNBOUNDED == 0 => Bounds::Exact(self.bits),
            None => Bounds::Any,
        }
    }

    #[inline(always)]
    pub fn selected_by(mut self, selector: Taint) -> Self {
        if selector != 0 {
            self.taint = add_selector(self.taint, selector);
            if self.taint & BOUNDED == 0 {
                self.bounds = None;
            }
        }
        self
    }
}
