package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/server/internal/quota"
)

const quotaSite = "sites: {lab: {vsphere: {url: a, username: u, password: p}, "

func TestEachResourceTakesItsMostSpecificQuota(t *testing.T) {
	loaded, err := loadText([]byte(quotaSite + "quotas: {'*': 1, 'team-*': 2, a: 0}, cpuQuotas: {'*': 8, team-a: 64}, memoryQuotas: {'team-*': 1Ti}}}"))
	require.NoError(t, err)
	quotas := loaded.Sites["lab"].Bounds.Quotas
	assert.Equal(t, quota.Limits{Machines: new(int64(2)), CPUs: new(int64(64)), MemoryMiB: new(int64(1 << 20))}, quotas.For("team-a"))
	assert.Equal(t, quota.Limits{Machines: new(int64(0)), CPUs: new(int64(8))}, quotas.For("a"))
	assert.True(t, quotas.For("").IsUnlimited())
}

func TestAMemoryQuotaNeedsAUnit(t *testing.T) {
	for _, memory := range []string{"256", "'256'", "256GB", "0.5Ti", "-1Gi", "9999999Ti"} {
		_, err := loadText([]byte(quotaSite + "memoryQuotas: {a: " + memory + "}}}"))
		assert.ErrorContains(t, err, "memoryQuotas", memory)
	}
}
