"""Floor division and remainder of normal forms."""

import math

from tenloom.arith.facts import Facts
from tenloom.arith.linear import Linear, factors, form_of, monomial, operation
from tenloom.ir.expr import Expr, constant_value


def _atom(op: str, dividend: Linear, divisor: Linear) -> Linear:
    return Linear.of_atom(operation(op, dividend.to_expr(), divisor.to_expr()))


def _separate(form: Linear, divisor: int) -> tuple[Linear, Linear]:
    """Write `form` as `divisor * whole + rest`, taking every term that the divisor divides."""
    whole = {atom: c // divisor for atom, c in form.terms.items() if c % divisor == 0}
    rest = {atom: c for atom, c in form.terms.items() if atom not in whole}
    return Linear(form.const // divisor, whole), Linear(form.const % divisor, rest)


def _known_quotient(facts: Facts, form: Linear, divisor: int) -> int | None:
    low, high = facts.interval(form)
    if isinstance(low, int) and isinstance(high, int) and low // divisor == high // divisor:
        return low // divisor
    return None


def _without_factors(atom: Expr, unwanted: list[Expr]) -> Linear | None:
    parts = factors(atom)
    for factor in unwanted:
        matches = [position for position, part in enumerate(parts) if part is factor]
        if not matches:
            return None
        del parts[matches[0]]
    return form_of(monomial(parts))


def divide(facts: Facts, dividend: Linear, divisor: Linear) -> tuple[Linear, Linear]:
    """Return the floor quotient and the remainder, with as little left inside them as possible."""
    if divisor.terms:
        return _divide_by_variable(facts, dividend, divisor)
    if divisor.const == 0:
        return Linear(), Linear()
    if divisor.const < 0:
        quotient, remainder = _divide_by_constant(facts, -dividend, -divisor.const)
        return quotient, -remainder
    return _divide_by_constant(facts, dividend, divisor.const)


def _divide_by_constant(facts: Facts, dividend: Linear, divisor: int) -> tuple[Linear, Linear]:
    whole, rest = _separate(dividend, divisor)
    known = _known_quotient(facts, rest, divisor)
    if known is not None:
        return whole + known, rest - known * divisor

    # (step * coarse + fine) with 0 <= fine < step divides like coarse.
    for step in sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1}, reverse=True):
        coarse, fine = _separate(rest, step)
        carry = _known_quotient(facts, fine, step)
        if carry is not None:
            quotient, remainder = _divide_by_constant(facts, coarse + carry, divisor // step)
            return whole + quotient, remainder * step + fine - carry * step

    # A position among symbolic extents stays in one piece, so that its digits can recombine later.
    if whole.terms and any(atom.op == "mul" for atom in dividend.terms):
        whole, rest = Linear(whole.const), Linear(rest.const, dividend.terms)
    quotient, remainder = _atom("floordiv", rest, Linear(divisor)), _atom("floormod", rest, Linear(divisor))
    for atom, coefficient in rest.terms.items():
        inner = constant_value(atom.args[1]) if atom.op in ("floordiv", "floormod") else None
        if inner is None or inner <= 0:
            continue
        if atom.op == "floordiv" and coefficient == 1 and len(rest.terms) == 1:
            merged = form_of(atom.args[0]) + rest.const * inner
            quotient = _divide_by_constant(facts, merged, inner * divisor)[0]
        elif atom.op == "floormod" and inner * coefficient % divisor == 0:
            unwrapped = rest.without(atom).plus(form_of(atom.args[0]), coefficient)
            remainder = _divide_by_constant(facts, unwrapped, divisor)[1]
            break
    return whole + quotient, remainder


def _opened(facts: Facts, form: Linear) -> Linear | None:
    """Take the whole terms out of a quotient by a constant that was kept in one piece."""
    for atom, coefficient in form.terms.items():
        if atom.op == "floordiv" and (divisor := constant_value(atom.args[1]) or 0) > 0:
            whole, rest = _separate(form_of(atom.args[0]), divisor)
            if whole.terms:
                return form.without(atom).plus(whole + _divide_by_constant(facts, rest, divisor)[0], coefficient)
    return None


def _divide_by_variable(facts: Facts, dividend: Linear, divisor: Linear) -> tuple[Linear, Linear]:
    whole, rest = Linear(), dividend
    if facts.proves(divisor - 1):
        leading = facts.innermost(divisor)
        for form in (_opened(facts, dividend), dividend):
            if form is None:
                continue
            whole = Linear()
            for atom, coefficient in form.terms.items():
                cofactor = _without_factors(atom, factors(leading))
                if cofactor is not None and coefficient % divisor.terms[leading] == 0:
                    whole = whole.plus(cofactor, coefficient // divisor.terms[leading])
            rest = form - whole * divisor
            if facts.proves(rest) and facts.proves(divisor - 1 - rest):
                return whole, rest
        if len(divisor.terms) > 1 or divisor.const:
            whole, rest = Linear(), dividend
    return whole + _atom("floordiv", rest, divisor), _atom("floormod", rest, divisor)


def _joined_with_remainder(facts: Facts, form: Linear, atom: Expr) -> Linear | None:
    """Join `x // d` or `x // d % m` with an `x % d`, which may have been simplified until it no longer shows `x`."""
    modulus = constant_value(atom.args[1]) if atom.op == "floormod" else None
    digits = form_of(atom.args[0]) if modulus and modulus > 0 else Linear.of_atom(atom)
    for quotient in (part for part, times in digits.terms.items() if part.op == "floordiv" and times == 1):
        divisor = constant_value(quotient.args[1]) or 0
        if divisor > 0 and form.terms[atom] % divisor == 0:
            dividend, scale = form_of(quotient.args[0]), form.terms[atom] // divisor
            remainder = _divide_by_constant(facts, dividend, divisor)[1] * scale
            if any(part.op == "floormod" and part is not atom for part in remainder.terms) and _holds_all_of(
                form, remainder
            ):
                whole = dividend.plus(digits.without(quotient), divisor)
                whole = _divide_by_constant(facts, whole, divisor * modulus)[1] if modulus else whole
                return form.without(atom).plus(whole, scale) - remainder
    return None


def recombine(facts: Facts, form: Linear) -> Linear:
    """Turn each `x // d * d + x % d` back into `x`, and each `x // d % m * d + x % d` into `x % (d * m)`."""
    if len(form.terms) < 2 or not any(atom.args for atom in form.terms):
        return form
    has_remainder = any(atom.op == "floormod" for atom in form.terms)
    for atom, coefficient in form.terms.items():
        if has_remainder and (joined := _joined_with_remainder(facts, form, atom)) is not None:
            return recombine(facts, joined)
        for factor in factors(atom) if atom.args else ():
            if factor.op != "floormod":
                continue
            dividend, modulus = map(form_of, factor.args)
            cofactor = _without_factors(atom, [factor])
            if cofactor is None or not facts.proves(modulus - 1):
                continue
            # A dividend that was kept in one piece has the same remainder without its whole terms.
            whole, rest = (Linear(), dividend) if modulus.terms else _separate(dividend, modulus.const)
            for each in (dividend, rest) if whole.terms else (dividend,):
                quotient = divide(facts, each, modulus)[0] * cofactor * coefficient
                multiple = quotient * modulus
                # Of a divisor such as m - 6, the constant's share may have been divided out already.
                if _holds_all_of(form, multiple) or _holds_all_of(form, quotient * (modulus - modulus.const)):
                    return recombine(facts, form.without(atom).plus(each * cofactor, coefficient) - multiple)
    return form


def _holds_all_of(form: Linear, part: Linear) -> bool:
    return bool(part.terms) and all(form.terms.get(atom) == c for atom, c in part.terms.items())
