"""What the two papers report, by the name of our defense where we have the same one."""

# Zhang, Avrithis, Furon and Amsaleg, table 2. Clean accuracy in percent, then (accuracy, success
# rate, distortion) for each attack.
PR_ATTACKS = ["fgsm", "bim", "pgd", "ddn", "bpda"]
PR_TABLE_2 = {
    name: (float(clean), [tuple(map(float, cell.split())) for cell in cells])
    for name, clean, *cells in (
        [part.strip() for part in line.split("|")]
        for line in """\
none       | 75.7 | 12.1 .95 5.13 |  1.2 1.0 2.50 |  3.8 1.0 3.12 |  0.1 1.0 .53 |  3.8 1.0 3.12
pr         | 71.8 | 23.2 .92 7.98 | 30.1 .99 6.10 | 46.4 .83 7.21 | 66.0 .08 .57 | 48.3 .89 12.89
bit3       | 64.7 | 17.8 .94 6.66 | 17.5 1.0 4.53 | 32.9 .98 6.30 | 55.1 .15 .49 |  0.9 1.0 1.00
bit5       | 74.9 | 12.2 .95 5.42 |  1.7 1.0 2.93 |  6.5 1.0 3.81 | 18.9 .75 .53 |  1.9 1.0 1.00
ms2        | 74.2 | 21.2 .93 7.71 | 13.1 .99 4.57 | 26.5 .92 5.62 | 47.9 .33 .51 |  3.3 1.0 1.76
ms3        | 71.8 | 21.0 .95 7.66 | 17.8 .98 4.76 | 34.2 .84 5.45 | 55.6 .23 .53 |  1.6 1.0 1.25
deflection | 73.2 | 16.4 .94 6.97 | 13.4 1.0 4.57 | 31.0 1.0 6.70 | 58.6 .20 .53 |  1.3 1.0 0.89
Adv. training | 45.9 | 44.3 .69 6.25 | 44.1 .67 5.07 | 44.3 .65 3.81 | 19.0 .58 .32 |
""".splitlines()
    )
}

# Bai, Feng, Wang, Dai, Xia and Jiang. Accuracies are in percent.
# Table 1, by epsilon: clean, FGSM, PGD, C&W.
HILBERT_TABLE_1 = {
    "none": {2: (90, 32, 7, 4), 8: (90, 14, 0, 0), 16: (90, 8, 0, 0)},
    "Adv. training": {2: (88, 79, 73, 76), 8: (88, 51, 29, 39), 16: (88, 34, 6, 9)},
    "squeeze": {2: (90, 84, 81, 4), 8: (90, 49, 51, 0), 16: (90, 26, 34, 0)},
    "Defense-GAN": {2: (51, 52, 49, 47), 8: (51, 47, 47, 50), 16: (51, 46, 44, 50)},
    "pd": {2: (90, 82, 82, 82), 8: (90, 79, 73, 82), 16: (90, 53, 56, 82)},
    "hpd": {2: (90, 84, 82, 86), 8: (90, 78, 75, 86), 16: (90, 60, 64, 86)},
}

# Table 2: clean, then PGD 2, 8 and 16.
HILBERT_TABLE_2 = {
    "pd": (90, 82, 73, 56),
    "epd": (90, 82, 74, 59),
    "hpd": (90, 82, 75, 64),
    "h1pd": (90, 83, 76, 64),
    "h2pd": (90, 82, 75, 64),
    "h3pd": (90, 82, 76, 65),
    "h4pd": (90, 83, 75, 65),
    "h5pd": (90, 82, 75, 64),
    "h6pd": (90, 82, 75, 64),
    "h7pd": (90, 82, 75, 64),
    "ehpd": (90, 82, 77, 66),
}

# Tables 3 and 4: accuracy under BPDA, and its mean steps to break.
HILBERT_TABLES_3_4 = {"pd": (15, 11), "hpd": (39, 14), "ehpd4": (49, 16), "ehpd": (52, 17)}

# Table 5: clean, then transferred FGSM 8 and 16, and PGD 8 and 16.
# The best in each column of those tables: clean, FGSM 8, PGD 8 and 16, C&W 8, DDN, BPDA 8.
HILBERT_BEST = (90, 79, 77, 66, 86, None, 52)
