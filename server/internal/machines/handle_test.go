package machines

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/cluster-api-lathe/lathe/server/internal/backend"
)

func TestWhatAHandleNames(t *testing.T) {
	at := func(uid string, millis int64) backend.Origin {
		return backend.Origin{UID: uid, Created: time.UnixMilli(millis)}
	}
	built := handle{UID: "first", Created: 100}
	building := handle{Created: 100, Until: 150}
	ofEarlierRelease := handle{Created: 100}
	for name, c := range map[string]struct {
		handle  handle
		origin  backend.Origin
		settled time.Time
		want    bool
	}{
		"no handle":                          {handle: handle{}, origin: at("any", 500), want: true},
		"its machine":                        {handle: built, origin: at("first", 100), want: true},
		"a later machine":                    {handle: built, origin: at("second", 200)},
		"a later one, by a clock that lags":  {handle: built, origin: at("second", 90)},
		"a restore":                          {handle: built, origin: at("restore", 100), settled: time.UnixMilli(300)},
		"what an unanswered Create has made": {handle: built, origin: at("second", 200), settled: time.UnixMilli(300), want: true},
		"what was made after not_after":      {handle: built, origin: at("second", 400), settled: time.UnixMilli(300)},
		"a rival that won":                   {handle: building, origin: at("rival", 120), want: true},
		"a build after the race":             {handle: building, origin: at("second", 151)},
		"an earlier release's machine":       {handle: ofEarlierRelease, origin: at("first", 100), want: true},
		"the one after an earlier release's": {handle: ofEarlierRelease, origin: at("second", 101)},
	} {
		assert.Equal(t, c.want, c.handle.names(c.origin, c.settled), name)
	}
}
