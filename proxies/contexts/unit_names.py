"""The names that QUDT and OM give to the units of Pint."""

from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import Term

_NAMESPACES = COMMON_PREFIXES["unit"], COMMON_PREFIXES["om"], "http://qudt.org/1.1/vocab/unit#"

# Pint, QUDT, OM 2 and QUDT 1.1. A dash stands for no name.
_TABLE = """
degC DEG_C degreeCelsius DegreeCelsius
degF DEG_F degreeFahrenheit DegreeFahrenheit
K K kelvin Kelvin
degR DEG_R degreeRankine DegreeRankine
m M metre Meter
km KiloM kilometre Kilometer
cm CentiM centimetre Centimeter
mm MilliM millimetre Millimeter
um MicroM micrometre Micrometer
nm NanoM nanometre
inch IN inch-International Inch
ft FT foot-International Foot
yd YD yard-International Yard
mile MI mile-Statute MileInternational
nautical_mile MI_N nauticalMile-International NauticalMile
m**2 M2 squareMetre SquareMeter
km**2 KiloM2 squareKilometre
ft**2 FT2 - SquareFoot
hectare HA hectare Hectare
m**3 M3 cubicMetre CubicMeter
ft**3 FT3 - CubicFoot
liter L litre Liter
milliliter MilliL millilitre
gallon GAL_US gallon-US GallonUS
imperial_gallon GAL_UK gallon-Imperial GallonImperial
kg KiloGM kilogram Kilogram
g GM gram Gram
mg MilliGM milligram
tonne TONNE tonne MetricTon
lb LB pound-Avoirdupois PoundMass
oz OZ ounce-Avoirdupois OunceMass
s SEC second-Time SecondTime
ms MilliSEC millisecond-Time MilliSecond
minute MIN minute-Time MinuteTime
hour HR hour Hour
day DAY day Day
week WK week
m/s M-PER-SEC metrePerSecond-Time MeterPerSecond
km/hour KiloM-PER-HR kilometrePerHour KilometerPerHour
mph MI-PER-HR mile-StatutePerHour MilePerHour
ft/s FT-PER-SEC - FootPerSecond
mm/hour MilliM-PER-HR millimetrePerHour
knot KN knot-International Knot
m/s**2 M-PER-SEC2 metrePerSecond-TimeSquared MeterPerSecondSquared
Pa PA pascal Pascal
hPa HectoPA hectopascal
kPa KiloPA kilopascal
MPa MegaPA megapascal
bar BAR bar Bar
mbar MilliBAR millibar Millibar
atm ATM atmosphere-Standard AtmosphereStandard
psi PSI - PoundForcePerSquareInch
mmHg MilliM_HG millimetreOfMercury
inHg IN_HG - InchOfMercury
N N newton Newton
kN KiloN kilonewton
lbf LB_F pound-Force PoundForce
J J joule Joule
kJ KiloJ kilojoule
MJ MegaJ megajoule
Wh W-HR wattHour Watthour
kWh KiloW-HR kilowattHour Kilowatthour
MWh MegaW-HR megawattHour
Btu_it BTU_IT BritishThermalUnit-InternationalTable BtuInternationalTable
W W watt Watt
mW MilliW milliwatt
kW KiloW kilowatt Kilowatt
MW MegaW megawatt
hp HP - Horsepower
W/m**2 W-PER-M2 wattPerSquareMetre WattPerSquareMeter
V V volt Volt
mV MilliV millivolt
kV KiloV kilovolt
A A ampere Ampere
mA MilliA milliampere
ohm OHM ohm Ohm
Hz HZ hertz Hertz
kHz KiloHZ kilohertz KiloHertz
MHz MegaHZ megahertz MegaHertz
lux LUX lux Lux
lumen LM lumen Lumen
candela CD candela Candela
percent PERCENT percent Percent
ppm PPM partsPerMillion
degree DEG degree DegreeAngle
radian RAD radian Radian
kg/m**3 KiloGM-PER-M3 kilogramPerCubicMetre KilogramPerCubicMeter
mg/m**3 MilliGM-PER-M3 milligramPerCubicMetre
ug/m**3 MicroGM-PER-M3 microgramPerCubicMetre
mg/liter MilliGM-PER-L milligramPerLitre
m**3/s M3-PER-SEC cubicMetrePerSecond-Time CubicMeterPerSecond
m**3/hour M3-PER-HR cubicMetrePerHour CubicMeterPerHour
liter/s L-PER-SEC
liter/minute L-PER-MIN
bit BIT bit Bit
byte BYTE byte Byte
EUR Euro euro Euro
USD USDollar UnitedStatesDollar USDollar
GBP PoundSterling poundSterling PoundSterling
JPY JapaneseYen JapaneseYen JapaneseYen
CHF SwissFranc SwissFranc SwissFranc
"""

IRIS: dict[str, tuple[Term, ...]] = {
    unit: tuple(f"<{a}{b}>" for a, b in zip(_NAMESPACES, names, strict=False) if b != "-")
    for unit, *names in map(str.split, _TABLE.strip().splitlines())
}
NAMES: dict[Term, str] = {iri: unit for unit, iris in IRIS.items() for iri in iris}
