"""Every tuned number of the baseline, with its reason. Levels are in dB."""

# Warning. Doubling is the analyst's usual sign of a real change in a band; a machine whose bands
# hardly move while it is healthy is allowed less.
BAND_RISE = (3.0, 6.0)
BAND_SPREADS = 5.0
# A band with about this share of the power, or less, moves with anything, and is allowed more.
FAINT_SHARE, FAINT_MARGIN = 0.002, 4.0
# Impacts raise the kurtosis before they raise any level.
KURTOSIS_RISE = 2.0
# A band's healthy top leaves out the odd knock.
TOP_QUANTILE = 0.9
# The overall level has the usual rule of three standard deviations, and at least this margin. The
# tight one is for bursts against an owner's baseline, which span hours. A stream's three periods
# span seconds, and a device's first data says little of how it wanders.
RMS_SPREADS = 3.0
RMS_RISE_TIGHT, RMS_RISE = 0.5, 2.0
# What varies between states may vary within one too, up to this much.
RMS_WANDER = 3.0

# Danger lies this far over the warning limit: about one zone of ISO 20816 for the overall level,
# and the same for the kurtosis.
RMS_DANGER, BAND_DANGER = 6.0, 10.0

# A rise counts when it holds for a run of periods, or for most of the recent ones. An alarm's
# cause has gone once most of those score under `CLEARED`, so that a borderline machine stays put.
RUN, RECENT = 3, 7
CLEARED = 0.7

# Operating states differ by this much in a typical band. One must last for a run of periods or
# take this share of the time, or it is a knock.
STATE_GAP = 2.0
STATE_SHARE = 0.05
STATE_ROWS = 5
MOST_STATES = 12
# A band that is higher than this over a state's says no more about which state it is.
STATE_RISE = 4.0
# Speeds this close, as a ratio, are one speed.
SAME_SPEED = 1.08
# Half the vibration of the nearest state is a new state, and a fifth of the quietest is a stop.
NEW_STATE_FALL, STOPPED_FALL = 6.0, 14.0
# Nothing is known of a new state but that it resembles the nearest, so its limits are wider.
NEW_STATE_MARGIN = 6.0

# The pattern's limit is this quantile of healthy rows that it was not fitted on, times a margin.
PATTERN_QUANTILE, PATTERN_MARGIN = 0.99, 1.01
PATTERN_ROWS = 20
# The stretches that are left out in turn. Shorter ones give a tighter limit, which suits a
# classifier's `unknown`, since that raises no alarm.
STRETCHES, UNKNOWN_STRETCHES = 5, 10
# Fewer periods than this show too little of how a machine wanders, so its alarm waits for more.
PATTERN_SURE_ROWS = 300
# A band in a single window is allowed this many times the rise that healthy knocks gave it.
KNOCK_MARGIN = 1.5

# With no owner's word, the baseline starts on a device's first periods and is final after these.
FIRST_ROWS, FIRST_ROWS_AT_MOST = 20, 60

# A defect frequency is named when it stands this far over its neighbours, and has risen as much.
DEFECT_RISE = 6.0
