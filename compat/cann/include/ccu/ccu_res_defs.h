#pragma once

#include <ccu/ccu_types.h>
