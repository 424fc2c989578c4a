//! `import nirscope`, in a real interpreter.

use crate::support::*;

fn python(sandbox: &mut Sandbox, arguments: &[&str]) -> Finished {
    let package = sandbox.words(&["doctor", "--json"]).expect(0).json()["python_path"].take();
    sandbox.set("PYTHONPATH", package.as_str().unwrap()).set("PYTHONDONTWRITEBYTECODE", "1");
    sandbox.run("python3", &Vec::from_iter(arguments.iter().map(|word| word as _)))
}

#[test]
fn the_api_does_what_its_own_tests_ask() {
    let finished =
        python(&mut Sandbox::new(), &[root().join("tests/python/test_api.py").to_str().unwrap()]);
    assert!(finished.expect(0).stderr.contains("\nOK"), "{}", finished.stderr);
}

#[test]
fn the_manuals_example_runs() {
    let manual = std::fs::read_to_string(root().join("docs/python.md")).unwrap();
    let example = manual.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let mut sandbox = Sandbox::new();
    std::fs::copy(case("mixer.comp"), sandbox.path("shader.comp")).unwrap();
    let finished = python(
        sandbox.set("LAB_FAULT", "scalar-bit-size"),
        &["-c", &example.replace("25.0.7", LAB)],
    );
    let promised = manual.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(finished.expect(0).stdout, promised);
}
