"""What stands in the body of a loop."""

from fuzzing.programs.values import is_poison, term, test, unsigned_difference, whole
from fuzzing.programs.writer import POSITIONS, STATEMENTS, off_threads


def body(w, scope, count=None):
    if w.chance(20):
        w.line(f"{(name := w.fresh('w'))} = {term(w, scope)}")
        scope = scope.having(numbers=name)
    if w.chance(5):
        with w.block(f"if {test(w, scope)}"):
            w.line("continue")
    for _ in range(count or w.pick(1, 1, 2)):
        w.make(STATEMENTS, scope)


def target(w, scope):
    return w.pick(*w.own_elements(scope, "u", "v", "a", "a", "a", "a", "columns"))


def _once(array, weight):
    """The weight of the only statement in its loop that may touch this array."""
    return lambda w, scope: weight * (array not in w.claimed and scope.indices == ("i",))


# Stores


@STATEMENTS(30)
def store(w, scope):
    w.line(f"{target(w, scope)} {w.pick('=', '=', '+=', '-=')} {term(w, scope)}")


@STATEMENTS(12)
def integer_store(w, scope):
    place = w.pick(*w.own_elements(scope, "h", "g", "g"))
    w.line(f"{place} {w.pick('=', '=', '^=', '+=')} {whole(w, scope)} % 1000")


@STATEMENTS(off_threads(4))
def store_elsewhere(w, scope):
    w.line(f"u[{w.make(POSITIONS, scope)}] {w.pick('=', '+=')} {term(w, scope)}")


@STATEMENTS(_once("scattered", 16))
def indirect_store(w, scope):
    """`order` is a permutation in some calls and has repeats in others. `at` has repeats."""
    w.claimed.add("scattered")
    place = f"scattered[{w.pick('order[i]', 'order[i]', 'at[i]')}]"
    form = w.pick("{0} = {1}", "{0} += {1}", "{0} = ({0} * 3 + {1}) % 16")
    w.line(form.format(place, term(w, scope)))


@STATEMENTS(_once("running", 3))
def recurrence(w, scope):
    w.claimed.add("running")
    w.line(f"running[i] = {w.bounded(f'running[i - 1] + {term(w, scope)}')}")


@STATEMENTS(5)
def histogram(w, scope):
    w.line(f"bins[{w.pick('z[i] % 8', 'centres[i] & 7', 'i % 8')}] += {w.pick('1', 'z[i] % 4')}")


@STATEMENTS(lambda w, scope: 10 * ("j" in scope.indices))
def column_sum(w, scope):
    w.line(f"sums[j] += {term(w, scope)}")


@STATEMENTS(off_threads(3))
def filter_by_a_counter(w, scope):
    """A counter that starts below zero counts from the end of the array."""
    w.result("count", 0, 0, "-(n // 2)")
    with w.block(f"if {test(w, scope)} and count < n"):
        w.line(f"v[count] = {term(w, scope)}")
        w.line("count += 1")


@STATEMENTS(3)
def tuple_assignment(w, scope):
    first, second = w.fresh("w"), w.fresh("w")
    w.line(f"{first}, {second} = {term(w, scope)}, 1.0")
    with w.block(f"if {test(w, scope)}"):
        w.line(f"{first}, {second} = {second}, {first}")
    w.line(f"{target(w, scope)} = {first} - {second}")


# Variables that outlive an iteration


@STATEMENTS(12)
def reduction(w, scope):
    name, start, update = w.pick(
        ("total", 0.0, "total += {}"),
        ("total", 0.0, "total -= {}"),
        ("peak", -3.0, "peak = max(peak, {})"),
        ("least", 3.0, "least = min(least, {})"),
    )
    w.result(name, start)
    w.line(update.format(term(w, scope)))


@STATEMENTS(6)
def integer_reduction(w, scope):
    name, update = w.pick(("tally", "+="), ("tally", "+="), ("parity", "^="))
    w.line(f"{w.result(name, 0, 'np.int32(1)')} {update} {whole(w, scope)} % 1000")


@STATEMENTS(3)
def search(w, scope):
    best, where, value = (
        w.result(w.fresh("best"), -3.0),
        w.result(w.fresh("where"), -1),
        w.fresh("w"),
    )
    w.line(f"{value} = {term(w, scope)}")
    with w.block(f"if {value} {w.pick('>', '>=', '<')} {best}"):
        w.line(f"{best}, {where} = {value}, np.int64(i)")


@STATEMENTS(6)
def sometimes_assigned(w, scope):
    """An iteration that does not assign the variable sees what an earlier one left."""
    name = w.initialised(w.fresh("w"), 0.0, 5.0)
    with w.block(f"if {w.pick(test(w, scope), f'not {is_poison(w, scope)}')}"):
        w.line(f"{name} = {term(w, scope)}")
    if w.chance(70):
        w.line(f"{target(w, scope)} = {name}")
    else:
        w.result(name, 0.0)


@STATEMENTS(lambda w, scope: 3 * (scope.indices == ("i",)))
def search_that_may_find_nothing(w, scope):
    label, best = w.initialised(w.fresh("label"), -1, 0), w.fresh("best")
    w.line(f"{best} = 1.0")
    with w.block("for k in range(m)"), w.block(f"if p[i, k] < {best}"):
        w.line(f"{best}, {label} = p[i, k], np.int64(k)")
    w.line(f"h[i] = {label}")


# Lists


@STATEMENTS(off_threads(5))
def append(w, scope):
    with w.block(f"if {test(w, scope)}"):
        w.line(f"{w.result('kept', '[0.5]')}.append({term(w, scope)})")


@STATEMENTS(3)
def private_list(w, scope):
    w.line(f"{(name := w.fresh('items'))} = [1.0, float({term(w, scope)})]")
    with w.block(f"if {test(w, scope)}"):
        w.line(w.pick(f"{name}.append(2.0)", f"{name}[0] = 3.0"))
    w.line(f"{target(w, scope)} = {name}[-1] + {name}[0] * len({name})")


# Exceptions


@STATEMENTS(9)
def explicit_raise(w, scope):
    w.may_raise()
    if w.chance(25):
        w.line(f"assert not {is_poison(w, scope)}{w.pick('', ', ' + repr('poisoned'))}")
    else:
        values = w.pick(", ".join(scope.indices), f"'bad', {scope.indices[-1]}, z[i]", "'bad'")
        with w.block(f"if {is_poison(w, scope)}"):
            w.line(f"raise {w.pick('ValueError', 'IndexError', 'OverflowError')}({values})")
    store(w, scope)


@STATEMENTS(lambda w, scope: 3 * (not w.owners and not w.fastmath and w.level < 4))
def handled_division(w, scope):
    place = target(w, scope)
    with w.block("try"):
        w.line(f"{place} = x[i] // {w.pick('d', 'z[i]')}")
    with w.block("except Exception"):
        w.line(f"{place} = -1.0")


# Control


@STATEMENTS(lambda w, scope: 10 * (w.level < 4))
def branch(w, scope):
    for head in [f"if {test(w, scope)}", "else"][: w.pick(1, 1, 2)]:
        with w.block(head):
            w.make(STATEMENTS, scope)


@STATEMENTS(off_threads(2))
def early_exit(w, scope):
    store(w, scope)
    with w.block(f"if {is_poison(w, scope)}"):
        w.line("break")


@STATEMENTS(4)
def loop_with_unsigned_bounds(w, scope):
    start, total = f"np.int64{unsigned_difference(w)}", w.fresh("w")
    w.line(f"{total} = 0.0")
    with w.block(f"for k in range({start}, np.int64(centres[i] + half))"):
        with w.block(f"if {w.pick('0 <= k < n', '-n <= k < n')}"):
            w.line(f"{total} += x[k]")
    w.line(f"{target(w, scope)} = {w.bounded(total)}")
