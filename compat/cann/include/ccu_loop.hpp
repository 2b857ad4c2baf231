/* Kernels include it by this name too. */
#pragma once

#include <ccu/ccu_loop.hpp>
