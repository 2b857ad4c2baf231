/* For programs that include it. There is no operator compiler. */
#pragma once

#include <acl/acl_op.h>
