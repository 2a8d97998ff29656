//===- Status.cpp - Failures and their messages ---------------------------===//

#include "Status.h"

using namespace moefuse;

static thread_local std::string lastError;

rt::Status rt::fail(Status status, std::string message) {
  lastError = std::move(message);
  return status;
}

const char *moefuse_rt_last_error(void) { return lastError.c_str(); }
