package commands

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const (
	mibPerGiB = 1 << 10
	maxMiB    = 1 << 30
)

var (
	quantityPattern = regexp.MustCompile(`^(?i)([0-9]+(?:\.[0-9]+)?) ?([MGT])i?B?$`)
	mibPerUnit      = map[string]float64{"M": 1, "G": mibPerGiB, "T": 1 << 20}
)

// mebibytes is a flag for an amount of memory or disk. G and GB mean Gi, as they do to hypervisors and in OCI's shapes.
type mebibytes int64

func (m *mebibytes) Set(text string) error {
	parts := quantityPattern.FindStringSubmatch(text)
	if parts == nil {
		return errors.New("must be a number with Mi, Gi or Ti, such as 8Gi")
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	mib := number * mibPerUnit[strings.ToUpper(parts[2])]
	if err != nil || mib < 1 || mib > maxMiB || mib != math.Trunc(mib) {
		return errors.New("must be a whole number of MiB, from 1Mi to 1024Ti")
	}
	*m = mebibytes(mib)
	return nil
}

func (m *mebibytes) String() string { return formatMiB(int64(*m)) }

func (*mebibytes) Type() string { return "amount" }

// wholeGiB converts the value of a flag for a platform that counts in GiB.
func wholeGiB(flag string, amount mebibytes) (int32, error) {
	if amount%mibPerGiB != 0 {
		return 0, invalid("%s must be a whole number of GiB on this platform, not %s", flag, &amount)
	}
	return int32(amount / mibPerGiB), nil
}

// formatMiB returns an exact amount as Kubernetes writes it.
func formatMiB(mib int64) string {
	switch {
	case mib == 0:
		return "0"
	case mib%mibPerGiB == 0:
		return fmt.Sprintf("%dGi", mib/mibPerGiB)
	default:
		return fmt.Sprintf("%dMi", mib)
	}
}

// describeSize returns text such as "4 CPUs, 8Gi". It leaves out what is zero.
func describeSize(cpus, memoryMiB int32) string {
	var parts []string
	if cpus == 1 {
		parts = append(parts, "1 CPU")
	} else if cpus > 1 {
		parts = append(parts, fmt.Sprintf("%d CPUs", cpus))
	}
	if memoryMiB > 0 {
		parts = append(parts, formatMiB(int64(memoryMiB)))
	}
	return strings.Join(parts, ", ")
}
