"""The simple units, of which QUDT and OM make all others by prefixes, powers and products.

A line has QUDT's names, then OM's, then a definition: a product of numbers, of units from earlier
lines in QUDT's notation, and of roots, which are in lower case. A plain root is one of Pint's, or
stands for a quantity that no other unit measures. One with # tells apart two quantities of the
same dimension. One with ? is a factor that is not fixed, so such a unit converts to no other.
"""

PREFIXES = """
Deca Deci ; Hecto Centi ; Kilo Milli ; Mega Micro ; Giga Nano ; Tera Pico ; Peta Femto ; Exa Atto ;
Zetta Zepto ; Yotta Yocto
"""
"""Multiples with their fractions: 10, 100, and then the powers of 1,000."""
BINARY_PREFIXES = "Kibi Mebi Gibi Tebi Pebi Exbi Zebi Yobi"

SIMPLE_UNITS = """
M ; metre ; meter
GM ; gram ; gram
SEC ; second-Time ; second
A ; ampere ; ampere
K ; kelvin KelvinScale ; kelvin
MOL ; mole ; mole
CD CP ; candela ; candela
RAD ; radian ; radian
BIT ; bit shannon ; bit

FRACTION ; ; 1
PERCENT PERCENT_RH ; percent ; 0.01
PERMILLE PPTH ; ; 0.001
PPM ; partsPerMillion ; 1e-6
PPTM ; ; 1e-7
PPB ; ; 1e-9
PPT PPT_VOL PPTR_VOL ; ; 1e-12
PPQ ; ; 1e-15
NUM COUNT ONE UNITLESS INDIV CASES DEATHS BEAT HeartBeat BREATH CYC ; one piece ; count
FRAME SAMPLE FLIGHT BasePair ; colonyFormingUnit ; count
TEN ; ; 10 NUM
HUNDRED ; hundredCount ; 100 NUM
THOUSAND ; thousandPiece _1000ColonyFormingUnit ; 1000 NUM
MILLION ; ; 1e6 NUM
BILLION_Short ; ; 1e9 NUM
BILLION_Long ; ; 1e12 NUM
; halfDozen ; 6 NUM
; dozen ; 12 NUM
; gross ; 144 NUM
BYTE OCTET ; byte ; 8 BIT
BAUD ; baud ; ?symbol BIT-PER-SEC
PIXEL PIXEL_COUNT ; pixel ; pixel

MIN ; minute-Time ; 60 SEC
HR ; hour ; 60 MIN
DAY ; day ; 24 HR
WK ; week ; 7 DAY
YR YR_Metrology ; ; 365.25 DAY
YR_Common ; ; 365 DAY
; year ; 365.2425 DAY
YR_TROPICAL ; year-Tropical ; 365.24219 DAY
YR_Sidereal ; year-Sidereal ; 365.256363 DAY
MO_MeanJulian ; ; 1/12 YR
MO_MeanGREGORIAN ; ; 30.436875 DAY
MO MO_Synodic ; ; 29.53059 DAY
; month ; ?month SEC
DAY_Sidereal ; day-Sidereal ; 86164.0905 SEC
HR_Sidereal ; hour-Sidereal ; 1/24 DAY_Sidereal
MIN_Sidereal ; minute-Sidereal ; 1/1440 DAY_Sidereal
; second-Sidereal ; 1/86400 DAY_Sidereal
SH ; shake ; 10 NanoSEC
HZ ; hertz ; PER-SEC

REV 2PiRAD ; revolution ; 2 pi RAD
DEG ; degree ; 1/360 REV
ARCMIN MIN_Angle ; minute-Angle ; 1/60 DEG
ARCSEC ; second-Angle ; 1/3600 DEG
GON GRAD ; gon ; 1/400 REV
MIL_Angle ; mil-Angle ; 1/6400 REV
; hour-HourAngle ; 15 DEG
; minute-HourAngle ; 1/4 DEG
; second-HourAngle ; 1/240 DEG
SR ; steradian ; RAD2

IN ZOLL ; inch-International ; 0.0254 M
FT ; foot-International ; 12 IN
YD ; yard-International ; 3 FT
FATH ; ; 6 FT
ROD ; ; 16.5 FT
CHAIN CH ; chain ; 66 FT
FUR ; furlong-International ; 660 FT
MI MI_UK ; mile-Statute mile-International ; 5280 FT
MIL_Length MilLength ; mil-Length ; 0.001 IN
FT_US ; foot-USSurvey ; 1200/3937 M
; fathom-USSurvey ; 6 FT_US
; rod-US ; 16.5 FT_US
CHAIN_US ; ; 66 FT_US
MI_US ; mile-USSurvey ; 5280 FT_US
MI_N ; nauticalMile-International ; 1852 M
PT_BIG ; point-Postscript ; 1/72 IN
PCA ; pica-Postscript ; 1/6 IN
PT ; point-TeX point-ATA ; 100/7227 IN
; pica-TeX pica-ATA ; 12 PT
; micron ; MicroM
ANGSTROM ; angstrom ; 1e-10 M
FM ; fermi ; FemtoM
AU ; astronomicalUnit ; 149597870700 M
LY ; lightYear ; 299792458 M-YR-PER-SEC
PARSEC ; parsec ; AU-RAD-PER-ARCSEC
; _100Kilometre 100Kilometre ; 100 KiloM
KY ; kayser ; PER-CentiM
DIOPTER ; ; PER-M
DPI ; ; PER-IN
KN ; knot-International ; MI_N-PER-HR
G ; ; 9.80665 M-PER-SEC2
GALILEO ; gal ; CentiM-PER-SEC2

ARE ; are ; 100 M2
HA ; hectare ; 100 ARE
AC ; acre-International ; 43560 FT2
; acre-USSurvey ; 43560 FT_US2
BARN ; barn ; 1e-28 M2
MIL_Circ ; circularMil ; 1/4 pi MIL_Length2
DARCY ; darcy ; 1/1013250000000 M2

L ; litre ; DeciM3
STR ; stere ; M3
; _25Millilitre 25Millilitre ; 25 MilliL
GAL_US ; gallon-US ; 231 IN3
QT_US ; liquidQuart-US ; 1/4 GAL_US
PINT_US ; liquidPint-US ; 1/8 GAL_US
CUP CUP_US ; cup-USCustomary ; 1/16 GAL_US
GI_US ; gill-US ; 1/32 GAL_US
OZ_VOL_US ; fluidOunce-US ; 1/128 GAL_US
TBSP ; tablespoon-US ; 1/2 OZ_VOL_US
; dessertspoon ; 1/3 OZ_VOL_US
TSP ; teaspoon-US ; 1/6 OZ_VOL_US
BBL BBL_US BBL_US_PET ; barrel-US ; 42 GAL_US
BU_US BU_US_DRY ; bushel-US ; 2150.42 IN3
PK_US_DRY ; peck-US ; 1/4 BU_US
GAL_US_DRY ; dryGallon-US ; 1/8 BU_US
QT_US_DRY ; dryQuart-US ; 1/32 BU_US
PINT_US_DRY ; dryPint-US ; 1/64 BU_US
GAL_UK GAL_IMP ; gallon-Imperial ; 4.54609 L
QT_UK ; quart-Imperial ; 1/4 GAL_UK
PINT PINT_UK ; pint-Imperial ; 1/8 GAL_UK
GI_UK ; gill-Imperial ; 1/32 GAL_UK
OZ_VOL_UK ; fluidOunce-Imperial ; 1/160 GAL_UK
PK_UK ; ; 2 GAL_UK
BU_UK ; ; 8 GAL_UK
BBL_UK_PET ; ; 35 GAL_UK
FBM ; ; 144 IN3
TON_Register ; ton-Register ; 100 FT3
CORD ; cord ; 128 FT3
; acreFoot ; 43560 FT_US3

TONNE TON_Metric ; tonne ; 1000 KiloGM
PFUND ; ; 500 GM
CARAT ; carat-Mass ; 0.2 GM
LB LB_M ; poundAvoirdupois pound-Avoirdupois ; 453.59237 GM
OZ OZ_M ; ounceAvoirdupois ounce-Avoirdupois ; 1/16 LB
GRAIN ; grain ; 1/7000 LB
DWT PENNYWEIGHT Pennyweight ; pennyweight-Troy ; 24 GRAIN
OZ_TROY ; ounceApothecaries ; 480 GRAIN
LB_T ; poundApothecaries ; 12 OZ_TROY
Stone_UK ; ; 14 LB
Quarter_UK ; ; 28 LB
CWT_SHORT Hundredweight_US ; hundredweight-US ; 100 LB
CWT_LONG Hundredweight_UK ; hundredweight-British ; 112 LB
TON TON_SHORT TON_US ; ton-Short ; 2000 LB
TON_LONG TON_UK ; ton-Long ; 2240 LB
TON_Assay ; ton-ShortAssay ; 175/6 GM
SLUG ; slug ; LB-G-SEC2-PER-FT
U AMU DA Da ; unifiedAtomicMassUnit ; 1.66053906908e-24 GM
TEX ; ; GM-PER-KiloM
DENIER ; ; 1/9 TEX
GM_DRY ; ; #dry GM
GM_Carbon ; ; #carbon GM
GM_Nitrogen ; ; #nitrogen GM
; gramOfCarbonDioxideEquivalent ; #greenhouse GM
; tonneOfCarbonDioxideEquivalent ; #greenhouse TONNE

N ; newton ; KiloGM-M-PER-SEC2
DYN ; dyne ; 1e-5 N
GM_F POND ; ; GM-G
LB_F ; pound-Force ; LB-G
OZ_F ; ; OZ-G
KIP_F ; kip ; 1000 LB_F
TON_F_US ; ton-Force-Short ; TON-G
PDL ; poundal ; LB-FT-PER-SEC2
LB_F_Torque ; ; #torque LB_F

PA PA_A ; pascal ; N-PER-M2
BAR BAR_A ; bar ; 1e5 PA
BARYE BARAD ; barye ; 0.1 PA
ATM ; atmosphere-Standard ; 101325 PA
ATM_T ; atmosphere-Technical ; KiloGM_F-PER-CentiM2
TORR ; torr ; 1/760 ATM
PSI ; ; LB_F-PER-IN2
M_HG M_HGA M_HG_0DEG_C ; metreOfMercury ; 13595.1 KiloGM_F-PER-M2
IN_HG IN_HG_32DEG_F ; ; 0.0254 M_HG
FT_HG ; ; 12 IN_HG
IN_HG_60DEG_F ; ; 3376.85 PA
M_H2O ; ; 1000 KiloGM_F-PER-M2
M_H2O_4DEG_C ; ; 0.999972 M_H2O
IN_H2O ; ; 0.0254 M_H2O
FT_H2O ; ; 12 IN_H2O
IN_H2O_60DEG_F ; ; 248.84 PA
POISE ; poise ; 0.1 PA-SEC
RHE ; rhe ; PER-POISE
ST ; stokes ; CentiM2-PER-SEC
RAYL_MKS ; ; PA-SEC-PER-M
RAYL ; ; 10 RAYL_MKS

J ; joule ; KiloGM-M2-PER-SEC2
ERG ; erg ; 1e-7 J
EV ; electronvolt ; 1.602176634e-19 J
; footPoundal ; LB-FT2-PER-SEC2
CAL CAL_TH ; calorie-Thermochemical ; 4.184 J
CAL_IT ; calorie-InternationalTable ; 4.1868 J
CAL_15DEG_C CAL_15_DEG_C ; calorie-15C ; 4.1858 J
CAL_20DEG_C ; calorie-20C ; 4.1819 J
CAL_MEAN CAL_Mean ; calorie-Mean ; 4.19002 J
BTU_IT ; BritishThermalUnit-InternationalTable ; 5/9 CAL_IT-LB-PER-GM
BTU_TH ; BritishThermalUnit-Thermochemical ; 5/9 CAL_TH-LB-PER-GM
BTU_MEAN ; BritishThermalUnit-Mean ; 1055.87 J
BTU_39DEG_F ; BritishThermalUnit-39F ; 1059.67 J
BTU_59DEG_F ; BritishThermalUnit-59F ; 1054.8 J
BTU_60DEG_F ; BritishThermalUnit-60F ; 1054.68 J
THERM_EC THM_EEC ; therm-EC ; 1e5 BTU_IT
THERM_US THM_US ; therm-US ; 105480400 J
QUAD ; quad ; 1e15 BTU_IT
TOE ; ; 10 GigaCAL_IT
TonEnergy ; tonOfTNT ; GigaCAL_TH
LANGLEY ; ; CAL_TH-PER-CentiM2

W ; watt ; J-PER-SEC
VA ; ; #apparent W
VAR ; ; #reactive W
HP HP_Brake ; horsepower-British ; 550 FT-LB_F-PER-SEC
HP_Metric PFERDESTAERKE ; horsepower-Metric ; 75 KiloGM_F-M-PER-SEC
HP_Electric ; horsepower-Electric ; 746 W
HP_H2O ; horsepower-Water ; 746.043 W
HP_Boiler ; horsepower-Boiler ; 9809.5 W
TON_FG ; tonOfRefrigeration ; 12000 BTU_IT-PER-HR

DEG_C ; degreeCelsius CelsiusScale ; K
DEG_R ; degreeRankine RankineScale ; 5/9 K
DEG_F ; degreeFahrenheit FahrenheitScale ; 5/9 K
; degreeReaumur ReaumurScale ; 5/4 K
CLO ; ; 0.155 M2-K-PER-W

C ; coulomb ; A-SEC
V ; volt ; W-PER-A
OHM ; ohm ; V-PER-A
; kilohm ; KiloOHM
; megohm ; MegaOHM
S MHO ; siemens mho ; PER-OHM
FARAD ; farad ; C-PER-V
WB ; weber ; V-SEC
H ; henry ; WB-PER-A
T ; tesla ; WB-PER-M2
AT ; ; A
E ElementaryCharge ; ; EV-PER-V
A_Ab BIOT ; abampere biot ; 10 A
C_Ab ; abcoulomb ; 10 C
V_Ab ; abvolt ; 1e-8 V
OHM_Ab ; abohm ; NanoOHM
; abmho ; GigaS
FARAD_Ab ; abfarad ; GigaFARAD
H_Ab ; abhenry ; NanoH
A_Stat ; statampere ; 1/2997924580 A
C_Stat FR ; statcoulomb franklin ; A_Stat-SEC
V_Stat ; statvolt ; 299.792458 V
OHM_Stat ; statohm ; V_Stat-PER-A_Stat
; statmho ; PER-OHM_Stat
FARAD_Stat ; statfarad ; C_Stat-PER-V_Stat
H_Stat ; stathenry ; OHM_Stat-SEC
DEBYE Debye ; debye ; 1e-18 C_Stat-CentiM
GAUSS Gs T_Ab ; gauss ; 1e-4 T
GAMMA Gamma ; gamma ; NanoT
MX ; maxwell ; 1e-8 WB
GI ; gilbert ; 5 A-RAD-PER-REV
OERSTED ; oersted ; GI-PER-CentiM

MOL_LB ; ; MOL-LB-PER-GM
EQ ; ; #equivalent MOL
; molar ; MOL-PER-L
KAT ; katal ; MOL-PER-SEC
ENZ ; ; MicroMOL-PER-MIN

LM ; lumen ; CD-SR
LUX ; lux ; LM-PER-M2
PHOT ; phot ; LM-PER-CentiM2
FC ; footcandle ; LM-PER-FT2
STILB ; stilb ; CD-PER-CentiM2
LA ; lambert ; 2 STILB-RAD-PER-REV
LA_FT ; footlambert ; LA-CentiM2-PER-FT2

BQ ; becquerel ; #decay HZ
CI Ci ; curie ; 37 GigaBQ
GRAY ; gray ; #absorbed J-PER-KiloGM
RAD_R ; rad ; CentiGRAY
SV ; sievert ; #effective J-PER-KiloGM
REM R_man ; rem ; CentiSV
R ; röntgen ; 2.58e-4 C-PER-KiloGM

B ; bel ; level
B_A ; ; a_weighted_level
B_C ; ; c_weighted_level
B_Z ; ; unweighted_level
B_ISO ; ; antenna_gain
B_M ; ; ?milliwatt_level W
B_W ; ; ?watt_level W
NP ; ; ?neper level
BFT ; ; ?beaufort M-PER-SEC
MACH ; ; ?mach M-PER-SEC
PH ; ; acidity
NTU ; ; turbidity
PSU ; ; salinity
OKTA ; ; cloudiness
PHON ; ; ?phon loudness
SON ; ; ?sone loudness
RichterMagnitude ; ; richter
; magnitude ; brightness
IU ; InternationalUnit ; potency
OSM ; ; osmolarity
ERLANG ; ; traffic
FLOPS ; ; operations HZ
"""

IRREGULAR = {
    "FT-LB_F_Energy": "FT-LB-G",
    "FT-PDL": "LB-FT2-PER-SEC2",
    "MilliGAL": "MilliGALILEO",
    "KiloCubicFT": "THOUSAND-FT3",
}
"""Names of QUDT that the rules would misread. They take a force times a length for a torque."""

ZERO_IN_KELVIN = {
    **dict.fromkeys(["DEG_C", "degreeCelsius", "CelsiusScale"], "273.15"),
    **dict.fromkeys(["degreeReaumur", "ReaumurScale"], "273.15"),
    **dict.fromkeys(["DEG_F", "degreeFahrenheit", "FahrenheitScale"], "45967/180"),
}

OM_CURRENCIES = """
euro EUR ; UnitedStatesDollar USD ; JapaneseYen JPY ; poundSterling GBP ; SwissFranc CHF ;
AustralianDollar AUD ; CanadianDollar CAD ; NewZealandDollar NZD ; HongKongDollar HKD ;
SingaporeDollar SGD ; MexicanPeso MXN ; BrazilianReal BRL ; ChineseYuan CNY ; IndianRupee INR ;
SouthKoreanWon KRW ; SwedishKrona SEK ; NorwegianKrone NOK ; RussianRuble RUB ; TurkishLira TRY ;
SouthAfricanRand ZAR
"""
