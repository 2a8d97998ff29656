// Defaults for settings under measurement.
#ifndef KNOB_BAND
#define KNOB_BAND 24
#endif
#ifndef KNOB_DEFER
#define KNOB_DEFER 1
#endif
#ifndef KNOB_A
#define KNOB_A Eviction::Normal
#endif
#ifndef KNOB_B
#define KNOB_B Eviction::Normal
#endif
#ifndef KNOB_STAGED
#define KNOB_STAGED Eviction::Normal
#endif
#ifndef KNOB_STORE
#define KNOB_STORE Eviction::Normal
#endif
