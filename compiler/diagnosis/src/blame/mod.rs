//! The one place where blame is decided.
//!
//! The rest of the crate states [`Grounds`]. Those that point to the driver hold only if the input
//! is legal and was replayed whole.

mod grounds;
mod legality;

use nirscope_spirv::Module;

use crate::{Account, Blame, Case, CheckedModule, Failure, Kind};
pub use grounds::Grounds;

impl Failure {
    pub fn set_blame(&mut self, grounds: Grounds) {
        (self.blame, self.blame_reason) = grounds.describe();
    }

    /// Withdraws blame from the driver unless the compile in `case` is known to be legal.
    pub fn require_legal_input(&mut self, case: &Case) {
        if self.blame == Blame::Driver
            && let Some(objection) = legality::find_objection(case, case.modules)
        {
            (self.blame, self.blame_reason) = objection;
        }
    }
}

pub(crate) fn describe(grounds: Grounds) -> (Blame, String) {
    grounds.describe()
}

/// For an invalid module, or for what the driver did in a compile. `modules` are those of `case`,
/// or the one that the driver generated.
pub(crate) fn assign(case: &Case, account: &Account, modules: &[CheckedModule]) -> (Blame, String) {
    let module = account.module(case, modules);
    let grounds = match (&account.grounds, case.compile, case.timeline) {
        (Some(grounds), ..) => grounds.clone(),
        _ if account.kind == Kind::SpirvInvalid => find_grounds_for_invalid(module),
        (_, None, Some(_)) => Grounds::StopInUnownedShader,
        (_, None, None) => Grounds::StopOutsideCompile,
        (.., Some(timeline)) if timeline.internal => Grounds::StopInInternalShader,
        _ => match legality::find_objection(case, modules) {
            Some(objection) => return objection,
            None => find_grounds_for_valid(module.or(modules.first()), modules.len()),
        },
    };
    grounds.describe()
}

fn find_grounds_for_invalid(module: Option<&CheckedModule>) -> Grounds {
    let environment = module.map_or("its API".into(), |module| module.environment.to_string());
    match module {
        Some(module) if module.generated => Grounds::InvalidModuleFromDriver,
        Some(module) if Module::new(&module.words).is_compiled_by_nirscope() => {
            Grounds::InvalidModuleFromGlslang { environment }
        }
        _ => {
            let generator = module.and_then(CheckedModule::producer);
            let generator = generator.filter(|name| !name.ends_with("Assembler"));
            Grounds::InvalidModule { environment, generator }
        }
    }
}

fn find_grounds_for_valid(module: Option<&CheckedModule>, module_count: usize) -> Grounds {
    let Some(module) = module else { return Grounds::StopOnSource };
    let (version, environment) = (module.version(), module.environment);
    Grounds::StopOnValidInput(match module_count {
        _ if module.generated => format!(
            "It made the module from the source itself, and that is valid SPIR-V {version}."
        ),
        1 => format!("The module is valid SPIR-V {version} for {environment}."),
        _ => format!("The modules are valid SPIR-V for {environment}."),
    })
}
