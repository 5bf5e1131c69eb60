// In Python an amount is an integer, or `(number,)` for one of a run's values.
#pragma once

#include <pybind11/pybind11.h>

#include "formulas.h"

template <>
struct pybind11::detail::type_caster<hybrid::runtime::Amount> {
  PYBIND11_TYPE_CASTER(hybrid::runtime::Amount, const_name("int | tuple[int]"));

  bool load(handle source, bool convert) {
    value.is_computed = isinstance<tuple>(source) || isinstance<list>(source);
    if (value.is_computed && len(source) != 1) return false;
    make_caster<int64_t> number;
    if (!number.load(value.is_computed ? object(source[int_(0)]) : source, convert)) return false;
    value.number = cast_op<int64_t>(number);
    return true;
  }

  static handle cast(hybrid::runtime::Amount amount, return_value_policy, handle) {
    return amount.is_computed ? pybind11::make_tuple(amount.number).release() : int_(amount.number).release();
  }
};
