#!/bin/sh
# properties = {properties}

# Outlive the scheduler's signal, or the command below could not report that the job has failed.
trap : HUP INT TERM USR1 USR2 XCPU
{exec_job}
