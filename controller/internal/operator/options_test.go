package operator

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const day = 24 * time.Hour

var usual = Options{
	Namespace:   "a",
	CA:          Validity{Lifetime: 90 * day, RenewBefore: 30 * day},
	Leaf:        Validity{Lifetime: 14 * day, RenewBefore: 7 * day},
	Propagation: 10 * time.Minute,
	Overlap:     day,
}

func TestTimesMustFitTogether(t *testing.T) {
	assert.NoError(t, usual.Check())
	for flag, edit := range map[string]func(*Options){
		"--leaf-lifetime must exceed": func(o *Options) { o.Leaf.RenewBefore = o.Leaf.Lifetime },
		"--ca-lifetime must exceed":   func(o *Options) { o.CA.RenewBefore = o.CA.Lifetime },
		"--ca-renew-before must":      func(o *Options) { o.CA.RenewBefore = time.Hour },
		"--ca-overlap must":           func(o *Options) { o.Overlap = 0 },
		"longer than --ca-lifetime":   func(o *Options) { o.Leaf.Lifetime = 100 * day },
		"--worker-services":           func(o *Options) { o.WorkerServices = []string{"*"} },
	} {
		o := usual
		edit(&o)
		assert.ErrorContains(t, o.Check(), flag)
	}
}
