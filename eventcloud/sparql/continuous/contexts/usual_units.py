"""The usual units, with their names in each vocabulary. A converted value is labelled with these.

Other names of QUDT and OM are read too, by `unit_names`.
"""

from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import Term

_QUDT, _OM = COMMON_PREFIXES["unit"], COMMON_PREFIXES["om"]
_QUDT_1 = "http://qudt.org/1.1/vocab/unit#"

# Pint, QUDT, the UN/CEFACT code, OM 2 and QUDT 1.1. A dash stands for no name.
_TABLE = """
degC DEG_C CEL degreeCelsius DegreeCelsius
degF DEG_F FAH degreeFahrenheit DegreeFahrenheit
K K KEL kelvin Kelvin
degR DEG_R A48 degreeRankine DegreeRankine
m M MTR metre Meter
km KiloM KMT kilometre Kilometer
cm CentiM CMT centimetre Centimeter
mm MilliM MMT millimetre Millimeter
um MicroM 4H micrometre Micrometer
nm NanoM C45 nanometre
inch IN INH inch-International Inch
ft FT FOT foot-International Foot
yd YD YRD yard-International Yard
mile MI SMI mile-Statute MileInternational
nautical_mile MI_N NMI nauticalMile-International NauticalMile
m**2 M2 MTK squareMetre SquareMeter
km**2 KiloM2 KMK squareKilometre
ft**2 FT2 FTK squareFoot-International SquareFoot
hectare HA HAR hectare Hectare
m**3 M3 MTQ cubicMetre CubicMeter
ft**3 FT3 FTQ - CubicFoot
liter L LTR litre Liter
milliliter MilliL MLT millilitre
gallon GAL_US GLL gallon-US GallonUS
imperial_gallon GAL_UK GLI gallon-Imperial GallonImperial
kg KiloGM KGM kilogram Kilogram
g GM GRM gram Gram
mg MilliGM MGM milligram
tonne TONNE TNE tonne MetricTon
lb LB LBR poundAvoirdupois PoundMass
oz OZ ONZ ounceAvoirdupois OunceMass
s SEC SEC second-Time SecondTime
ms MilliSEC C26 millisecond-Time MilliSecond
minute MIN MIN minute-Time MinuteTime
hour HR HUR hour Hour
day DAY DAY day Day
week WK WEE week
m/s M-PER-SEC MTS metrePerSecond-Time MeterPerSecond
km/hour KiloM-PER-HR KMH kilometrePerHour KilometerPerHour
mph MI-PER-HR HM mile-StatutePerHour MilePerHour
ft/s FT-PER-SEC FS - FootPerSecond
mm/hour MilliM-PER-HR H67 millimetrePerHour
knot KN KNT knot-International Knot
m/s**2 M-PER-SEC2 MSK metrePerSecond-TimeSquared MeterPerSecondSquared
Pa PA PAL pascal Pascal
hPa HectoPA A97 hectopascal
kPa KiloPA KPA kilopascal
MPa MegaPA MPA megapascal
bar BAR BAR bar Bar
mbar MilliBAR MBR millibar Millibar
atm ATM ATM atmosphere-Standard AtmosphereStandard
psi PSI PS - PoundForcePerSquareInch
mmHg MilliM_HG HN millimetreOfMercury
inHg IN_HG F79 - InchOfMercury
N N NEW newton Newton
kN KiloN B47 kilonewton
lbf LB_F C78 pound-Force PoundForce
J J JOU joule Joule
kJ KiloJ KJO kilojoule
MJ MegaJ 3B megajoule
Wh W-HR WHR wattHour Watthour
kWh KiloW-HR KWH kilowattHour Kilowatthour
MWh MegaW-HR MWH megawattHour
Btu_it BTU_IT BTU BritishThermalUnit-InternationalTable BtuInternationalTable
W W WTT watt Watt
mW MilliW C31 milliwatt
kW KiloW KWT kilowatt Kilowatt
MW MegaW MAW megawatt
hp HP K43 - Horsepower
W/m**2 W-PER-M2 D54 wattPerSquareMetre WattPerSquareMeter
V V VLT volt Volt
mV MilliV 2Z millivolt
kV KiloV KVT kilovolt
A A AMP ampere Ampere
mA MilliA 4K milliampere
ohm OHM OHM ohm Ohm
Hz HZ HTZ hertz Hertz
kHz KiloHZ KHZ kilohertz KiloHertz
MHz MegaHZ MHZ megahertz MegaHertz
lux LUX LUX lux Lux
lumen LM LUM lumen Lumen
candela CD CDL candela Candela
percent PERCENT P1 percent Percent
ppm PPM 59 partsPerMillion
degree DEG DD degree DegreeAngle
radian RAD C81 radian Radian
kg/m**3 KiloGM-PER-M3 KMQ kilogramPerCubicmetre KilogramPerCubicMeter
mg/m**3 MilliGM-PER-M3 GP milligramPerCubicmetre
ug/m**3 MicroGM-PER-M3 GQ
mg/liter MilliGM-PER-L M1 milligramPerLitre
m**3/s M3-PER-SEC MQS cubicMetrePerSecond-Time CubicMeterPerSecond
m**3/hour M3-PER-HR MQH - CubicMeterPerHour
liter/s L-PER-SEC G51
liter/minute L-PER-MIN L2
bit BIT J63 bit Bit
byte BYTE AD byte Byte
cm/s CentiM-PER-SEC 2M centimetrePerSecond-Time
VA VA D46
kVA KiloVA KVA
MVA MegaVA MVA
kVAh KiloVA-HR C79
var VAR D44
kvar KiloVAR KVR
Mvar MegaVAR MAR
kvarh KiloVAR-HR K3
N*m N-M NU newtonMetre
Ah A-HR AMH ampereHour
ppb PPB 61
rpm REV-PER-MIN M46
liter/hour L-PER-HR E32 litrePerHour
kg/hour KiloGM-PER-HR E93
kg/s KiloGM-PER-SEC KGS kilogramPerSecond-Time
cm**2 CentiM2 CMK squareCentimetre
Bq/m**3 BQ-PER-M3 A19
uSv/hour MicroSV-PER-HR P72
- DeciB 2N decibel
- DeciB_M DBM
count NUM C62 one
"""
_FORMS = f"<{_QUDT}{{}}>", '"{}"', f"<{_OM}{{}}>", f"<{_QUDT_1}{{}}>"
_ROWS = [
    (unit, names[0], tuple(a.format(b) for a, b in zip(_FORMS, names, strict=False) if b != "-"))
    for unit, *names in map(str.split, _TABLE.strip().splitlines())
]

IRIS: dict[str, tuple[Term, ...]] = {unit: terms for unit, _, terms in _ROWS if unit != "-"}
"""By Pint's name. One of each unit's terms is the literal of its code."""
NAMES: dict[Term, str] = {term: unit for unit, terms in IRIS.items() for term in terms}
QUDT_NAMES: dict[Term, str] = {term: name for _, name, terms in _ROWS for term in terms}

CURRENCY_NAMES: dict[Term, str] = {
    f"<{namespace}{name}>": code
    for name, code in [
        ("Euro", "EUR"),
        ("USDollar", "USD"),
        ("PoundSterling", "GBP"),
        ("JapaneseYen", "JPY"),
        ("SwissFranc", "CHF"),
    ]
    for namespace in (_QUDT, _QUDT_1)
}
"""Those of QUDT's earlier releases."""
