package main

import (
	"math"
	"strings"
)

const (
	// timePattern has what Go's time.Parse demands beyond the API server's date-time: capital T and Z, a dot or comma
	// before a fraction, an offset in range, and nothing after it.
	timePattern = `^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.,][0-9]+)?(Z|[+-]([01][0-9]|2[0-4]):([0-5][0-9]|60))$`

	// anyExponent ends controller-gen's pattern for a quantity. A quantity cannot have a fraction in its exponent, and
	// one with a huge exponent can take hours to parse.
	anyExponent   = `([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$`
	wholeExponent = `([eE](\+|-)?0*[0-9]{1,6}))?$`
)

// refuseUndecodable narrows the schemas that controller-gen makes wider than their Go types, so that the API server
// stores no value that the controller cannot decode. A test in controller/internal/undecodable looks for others.
func refuseUndecodable(s *schema) {
	for name, property := range s.Properties {
		refuseUndecodable(&property)
		s.Properties[name] = property
	}
	if s.Items != nil {
		refuseUndecodable(s.Items.Schema)
	}
	if s.AdditionalProperties != nil {
		refuseUndecodable(s.AdditionalProperties.Schema)
	}

	switch {
	case s.Format == "date-time":
		s.Pattern = timePattern
		// The API server takes a list in place of a string that has a format. No list meets both of these bounds.
		s.MinItems = new(int64(1))
		s.MaxItems = new(int64(0))
	case s.Format == "int32", s.XIntOrString && s.Pattern == "":
		// Kubernetes 1.34 does not check an integer against its format. Without a quantity's pattern, an IntOrString has an int32.
		if s.Minimum == nil {
			s.Minimum = new(float64(math.MinInt32))
		}
		if s.Maximum == nil {
			s.Maximum = new(float64(math.MaxInt32))
		}
	case s.XIntOrString:
		s.Pattern = strings.Replace(s.Pattern, anyExponent, wholeExponent, 1)
	}
}
