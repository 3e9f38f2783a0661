// Package quantity reads and writes sizes in bytes as Kubernetes does: 1Gi, 1.5Ti, 500M, 1e9.
package quantity

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

type unit struct {
	name  string
	bytes int64
}

var units = []unit{
	{"Ei", 1 << 60}, {"E", 1e18}, {"Pi", 1 << 50}, {"P", 1e15}, {"Ti", 1 << 40}, {"T", 1e12},
	{"Gi", 1 << 30}, {"G", 1e9}, {"Mi", 1 << 20}, {"M", 1e6}, {"Ki", 1 << 10}, {"k", 1e3},
}

// The bounds on the digits keep the arithmetic cheap.
var (
	shape    = regexp.MustCompile(`^([+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))(.{0,8})$`)
	exponent = regexp.MustCompile(`^[eE][+-]?\d{1,2}$`)
	nearUnit = regexp.MustCompile(`^[\s\p{Zs}]*([KMGTPE])I?B?$`)

	errShape = errors.New("not a size: write a number and a unit (Ki, Mi, Gi, Ti, or k, M, G, T), such as 10Gi or 1.5Gi")
)

// Parse returns the bytes in a size, which must be above zero. A fraction of a unit is rounded up
// to a whole byte. Of the text, an error repeats at most the number.
func Parse(text string) (int64, error) {
	m := shape.FindStringSubmatch(strings.TrimSpace(text))
	if m == nil {
		return 0, errShape
	}
	number, suffix := m[1], m[2]
	if exponent.MatchString(suffix) {
		number, suffix = number+suffix, ""
	}
	size, ok := new(big.Rat).SetString(number)
	if !ok {
		return 0, errShape
	}
	if size.Sign() <= 0 {
		return 0, errors.New("a size must be above zero, such as 1Gi")
	}
	switch scale := scaleOf(suffix); {
	case scale > 0:
		size.Mul(size, big.NewRat(scale, 1))
	case suffix == "m" && size.Cmp(big.NewRat(1e9, 1)) >= 0:
		// The API server writes 1.2Gi as 1288490188800m. Nobody means so many megabytes.
		size.Mul(size, big.NewRat(1, 1000))
	case suffix != "":
		return 0, badUnit(number, suffix)
	case !size.IsInt():
		return 0, errors.New("a size without a unit is a whole number of bytes: add a unit, as in 1.5Gi")
	}
	bytes := new(big.Int).Quo(size.Num(), size.Denom())
	if !size.IsInt() {
		bytes.Add(bytes, big.NewInt(1))
	}
	if !bytes.IsInt64() {
		return 0, errors.New("a size must be below 8Ei")
	}
	return bytes.Int64(), nil
}

func scaleOf(suffix string) int64 {
	for _, u := range units {
		if u.name == suffix {
			return u.bytes
		}
	}
	return 0
}

func badUnit(number, suffix string) error {
	upper := strings.ToUpper(suffix)
	m := nearUnit.FindStringSubmatch(upper)
	switch {
	case m == nil:
		return errShape
	case suffix == "m":
		return fmt.Errorf("the unit m means thousandths of a byte: write %[1]sMi or %[1]sM", number)
	case strings.Contains(upper, "I"):
		return fmt.Errorf("unknown unit: write %s%si", number, m[1])
	}
	return fmt.Errorf("unknown unit: write %[1]s%[2]si (powers of 1024) or %[1]s%[3]s (powers of 1000)",
		number, m[1], strings.ReplaceAll(m[1], "K", "k"))
}

// Format writes a size exactly, in the largest unit that divides it: 1Gi, 1536Mi, 500M, 1001.
func Format(bytes int64) string {
	for _, u := range units {
		if bytes != 0 && bytes%u.bytes == 0 {
			return strconv.FormatInt(bytes/u.bytes, 10) + u.name
		}
	}
	return strconv.FormatInt(bytes, 10)
}
