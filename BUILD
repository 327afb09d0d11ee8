# Third-party packages come from the Python on PATH; `make bazel` puts .venvs/dev there.

package(default_visibility = ["//visibility:public"])

licenses(["notice"])

py_library(
    name = "rto_tf",
    srcs = glob(["rto_tf/**/*.py"]),
    data = glob(["rto_tf/report/templates/*"]) + ["rto_tf/py.typed"],
    imports = ["."],
)

py_library(
    name = "tfx_components",
    srcs = glob(["tfx_components/**/*.py"]),
    data = ["tfx_components/py.typed"],
    imports = ["."],
    deps = [":rto_tf"],
)

py_library(
    name = "test_support",
    testonly = True,
    srcs = glob([
        "examples/**/*.py",
        "tests/**/*.py",
    ]),
    data = glob([
        "docs/**",
        "tests/golden/**",
    ]) + [
        "README.md",
        "pyproject.toml",
    ],
    visibility = ["//visibility:private"],
)

# Each test is (name, library, pytest's arguments, tags). Tests that need the checkout itself, a
# browser or a C compiler are marked slow, and are left to `make test`.
[py_test(
    name = name,
    size = "large",
    srcs = ["tests/support/run_pytest.py"],
    args = arguments,
    env = {"RTO_TF_REQUIRE_ALL": "1"},
    legacy_create_init = False,
    main = "tests/support/run_pytest.py",
    tags = tags,
    deps = [
        library,
        ":test_support",
    ],
) for name, library, arguments, tags in [
    (
        "quick_test",
        ":rto_tf",
        [
            "tests/policy/test_policy.py",
            "tests/report/test_plots.py",
        ],
        [],
    ),
    (
        "rto_tf_test",
        ":rto_tf",
        [
            "tests",
            "--ignore=tests/tfx_components",
            "-m 'not slow and not simulation'",
        ],
        [],
    ),
    # This one needs TFX in the Python on PATH, so `//...` leaves it out.
    (
        "tfx_components_test",
        ":tfx_components",
        [
            "tests/tfx_components/test_eval_config.py",
            "tests/tfx_components/test_executor.py",
        ],
        ["manual"],
    ),
]]
