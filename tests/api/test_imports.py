"""No circles of imports, counting those inside functions. Imports that only annotations need do not count."""

import graphlib

import grimp

# A class's own operators and text are made by code that builds on the class.
UPWARD = {
    "ir.expr": ["ir.ops", "ir.printer"],
    "ir.stmt": ["ir.printer", "ir.serialize", "ir.specializing"],
    "te.tensor": ["te.define"],
    "relay.expr": ["relay.inference", "relay.operator", "relay.printer", "relay.visit"],
    # In the classic interface a task reads logs, and each line of a log holds a task.
    "classic.tvm.auto_scheduler.measure_record": ["classic.tvm.auto_scheduler.search_task"],
}


def test_modules_import_each_other_in_no_circle():
    graph = grimp.build_graph("tenloom", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: set(graph.find_modules_directly_imported_by(module)) for module in graph.modules}
    for module, allowed in UPWARD.items():
        for other in allowed:
            imports[f"tenloom.{module}"].remove(f"tenloom.{other}")  # Fails once the exception is not needed.
    order = list(graphlib.TopologicalSorter(imports).static_order())  # A CycleError lists the circle.
    assert set(order) == graph.modules
