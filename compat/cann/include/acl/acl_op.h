/* For programs that include it. ACL's single compute operators are not provided. */
#pragma once

#include <acl/acl.h>
