// Training end to end: data in, a run that can stop and go on, and its results.
#pragma once

#include <spool/training/augment.hpp>
#include <spool/training/checkpoint.hpp>
#include <spool/training/data.hpp>
#include <spool/training/evaluate.hpp>
#include <spool/training/fit.hpp>
#include <spool/training/history.hpp>
#include <spool/training/metrics.hpp>
#include <spool/training/progress.hpp>
#include <spool/training/replicas.hpp>
#include <spool/training/summary_writer.hpp>
