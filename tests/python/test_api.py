"""The Python API, on the lab's driver. tests/main/python.rs runs this."""

import pickle
import unittest
from pathlib import Path

import nirscope

ROOT = Path(__file__).parents[2]
MIXER = ROOT / "tests/cases/mixer.comp"


class Failing(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        fault = {"LAB_FAULT": "scalar-bit-size"}
        cls.result = nirscope.replay(MIXER, driver="lab", env=fault, trace="kept.nscap")
        cls.passes = cls.result["c1"].passes
        (cls.culprit,) = (each for each in cls.passes if each.at_fault)

    def test_failures_have_the_fields_of_the_report(self):
        (failure,) = self.result.failures
        self.assertEqual(self.result.exit_code, 1)
        self.assertEqual((failure.kind, failure.blame), ("nir-validation", "driver"))
        self.assertEqual(failure.stage, self.culprit.name)
        self.assertEqual(failure.findings[0].values[0], "%174")
        self.assertEqual(self.result.report.driver.level, "asserts")
        self.assertEqual(self.result["c1"].failures, [failure])
        self.assertEqual(pickle.loads(pickle.dumps(failure)), failure)

    def test_values_lead_to_their_definitions_and_users(self):
        shader = self.culprit.shader
        value = shader.value("%174")
        self.assertEqual((value.components, value.bits), (1, 16))
        self.assertEqual(str(value.definition), "16 %174 = ixor %62.x, %173.x")
        self.assertEqual(value.definition.faults, ["expected 32 bits, found 16 bits"])
        self.assertEqual([each.name for each in value.definition.operands], ["%62", "%173"])
        (user,) = value.users
        self.assertEqual((user.opcode, user.block, user.operands[0]), ("vec4", "b0", value))
        self.assertEqual([use.operand for use in value.uses], [0])
        self.assertEqual(len(shader.instructions), self.culprit.instruction_count)
        self.assertEqual(shader.verify()[0].rule, "bit-size")
        self.assertEqual(self.passes[self.culprit.step - 2].shader.verify(), [])

    def test_a_diff_goes_between_any_two_passes(self):
        removed = [each.text for each in self.culprit.diff() if each.edit == "removed"]
        self.assertIn("32x4 %70 = ixor %62, %69", removed)
        self.assertEqual(self.culprit.diff(since=self.culprit), [])
        self.assertGreater(len(self.culprit.diff(since=self.passes[0])), len(self.culprit.diff()))

    def test_a_trace_opens_again_with_its_source(self):
        (item,) = nirscope.open("kept.nscap").items
        self.assertEqual((item.status, len(item.passes)), ("nir-validation", len(self.passes)))
        self.assertEqual(item.source, MIXER.read_text().rstrip("\n"))
        self.assertIn("OpCapability Shader", item.spirv)

    def test_what_is_not_there_is_an_error(self):
        with self.assertRaisesRegex(KeyError, "there is no c9"):
            self.result["c9"]
        with self.assertRaisesRegex(nirscope.Error, "no value %9999"):
            self.culprit.shader.value("%9999")


class Inputs(unittest.TestCase):
    def test_a_shader_has_no_verdict_until_it_is_replayed(self):
        opened = nirscope.open(MIXER)
        self.assertEqual((opened.exit_code, opened["c1"].status), (None, None))
        replayed = nirscope.replay(MIXER.with_name("plain.comp"), MIXER, driver="lab", only=["c2"])
        self.assertEqual([item.status for item in replayed.items], [None, "accepted"])
        self.assertEqual((replayed.exit_code, replayed.failures), (0, []))

    def test_a_log_is_diagnosed(self):
        Path("log.txt").write_text(
            "app: nir_lower_io.c:12: lower_it: Assertion `x == 1' failed.\nAborted\n"
        )
        self.assertEqual([each.kind for each in nirscope.open("log.txt").failures], ["assertion"])

    def test_bad_input_is_an_error_that_names_it(self):
        with self.assertRaisesRegex(nirscope.Error, "absent.spv"):
            nirscope.open("absent.spv")
        with self.assertRaisesRegex(nirscope.Error, "there is no driver nothing"):
            nirscope.replay(MIXER, driver="nothing")


class Evaluating(unittest.TestCase):
    def test_values_of_two_passes_are_compared(self):
        fault = {"LAB_FAULT": "select-swapped"}
        result = nirscope.replay(MIXER, driver="lab", env=fault, check=True)
        (failure,) = result.failures
        (culprit,) = (each for each in result["d1"].passes if each.at_fault)
        self.assertEqual((culprit.name, failure.confirmed), ("nir_opt_peephole_select", True))

        values = culprit.values(invocation=(5, 0, 0), iteration=3)
        self.assertEqual((values.dispatch, values.iteration, values.iterations), ("d1", 3, 5))
        counters = [own.bits for own in values.values if "phi" in own.instruction and own.runs == 5]
        self.assertIn([2], counters)

        changes = culprit.diff(invocation=(0, 0, 0))
        (phi,) = (own for own in changes if own.edit == "removed" and "phi" in own.text)
        (select,) = (own for own in changes if "bcsel" in own.text)
        finding = failure.findings[0]
        self.assertEqual(phi.components + select.components, [finding.expected, finding.actual])
        with self.assertRaisesRegex(nirscope.Error, "has only the invocations"):
            culprit.values(invocation=(32, 0, 0))

    def test_an_image_is_saved(self):
        result = nirscope.replay(ROOT / "tests/cases/evaluated/images.comp", driver="lab")
        image = result["c1"].save_image("volume.png", binding=1)
        self.assertEqual((image.width, image.height, image.marked), (16, 256, 0))
        self.assertEqual(Path("volume.png").read_bytes()[1:4], b"PNG")


class Reducing(unittest.TestCase):
    def test_a_failure_is_reduced_and_exported(self):
        faulty = {"driver": "lab", "env": {"LAB_FAULT": "select-swapped"}}
        reduced = nirscope.reduce(MIXER, Path("small.nscap"), **faulty)
        self.assertLess(4 * reduced.instructions_after, reduced.instructions_before)
        self.assertEqual(reduced.failures[0].signature, "mismatch/nir_opt_peephole_select")
        nirscope.export("small.nscap", "-test.amber", **faulty)
        self.assertEqual(nirscope.replay("-test.amber", **faulty).exit_code, 1)
        self.assertEqual(nirscope.replay("-test.amber", driver="lab").exit_code, 0)
        with self.assertRaisesRegex(nirscope.Error, "no failure"):
            nirscope.reduce(MIXER, "none.spv", driver="lab")


if __name__ == "__main__":
    unittest.main()
