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
#ifndef KNOB_LEAD
#define KNOB_LEAD Spec::kStages
#endif
#ifndef KNOB_SLICES
#define KNOB_SLICES 16
#endif
#ifndef KNOB_STATIC
#define KNOB_STATIC 0
#endif
#ifndef KNOB_HALF
#define KNOB_HALF 2
#endif
